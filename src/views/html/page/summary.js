import {card, factList, h, notes, tile} from './dom.js';
import {count} from './numbers.js';
import {viewLink} from './state.js';
import {countColumn, functionColumn, shareColumn, table} from './table.js';

const HOTTEST_SHOWN = 12;

function moduleTable(run) {
  const name = module => [
    h('a.name', {href: viewLink(run, 'functions', {q: module.name}), title: module.path}, module.name),
    !module.isExact && h('span.badge', {}, Number(module.total) > 0 ? 'not exact' : 'not counted'),
  ];
  return table([
    {title: 'Module', key: module => module.name, cell: name, isText: true},
    countColumn(run.metricTitle, module => module.total),
    shareColumn(module => module.total, run.total),
  ], run.modules, {order: run.metricTitle});
}

function threadTable(run) {
  return table([
    {title: 'Name', cell: ([name, kind, id]) => [name, ' ', h('span.quiet', {}, `${kind} ${id}`)], isText: true},
    countColumn(run.metricTitle, thread => thread[3]),
    shareColumn(thread => thread[3], run.total),
  ], run.threads, {order: run.metricTitle});
}

function hottestTable(run) {
  const self = fn => fn.self;
  const columns = [functionColumn(run), countColumn(run.metricTitle, self), shareColumn(self, run.total)];
  return [
    table(columns, run.functions.slice(0, HOTTEST_SHOWN), {order: run.metricTitle}),
    h('a.onward', {href: viewLink(run, 'functions')}, 'All functions'),
  ];
}

function recordingFacts(run) {
  const facts = [['profile', run.file], ...run.commands.map(command => ['command', command]), ...run.labels];
  if (run.part) facts.push(['only', run.part]);
  if (run.recordings > 1) facts.push(['sum of', `${count(run.recordings)} recordings`]);
  facts.push(['stacks', run.hasStacks ? 'recorded' : 'not recorded; add --stacks for inclusive costs']);
  return factList(facts);
}

function aboutPage() {
  const keys = [['1 2 3', 'views'], ['/', 'search'], ['t', 'theme'], ['arrows', 'move'], ['Enter', 'open or zoom']];
  return h('footer', {},
    h('p', {}, keys.map(([key, action]) => h('span', {}, h('kbd', {}, key), ` ${action}`))),
    h('details', {}, h('summary', {}, 'Licences of the graph libraries'),
      h('pre', {}, document.getElementById('licences').textContent)));
}

export function summaryView(run) {
  const exactModules = run.modules.filter(module => module.isExact).length;
  const completeness = run.gaps.length > 0 ? notes(run.gaps) : h('p.empty', {}, 'Everything that ran was counted.');
  const omissions = [...run.leftOut, ...run.flameLeftOut, ...run.advice];
  return h('.page', {},
    h('.tiles', {},
      tile(run.metricTitle, count(run.total), run.metricKind || 'counted one by one'),
      tile('Calls', count(run.calls), `of ${count(run.functionCount)} functions`),
      tile('Completeness', run.isExact ? 'Exact' : 'Has gaps', `${exactModules} of ${run.modules.length} modules exact`,
        run.isExact ? 'better' : 'wary')),
    h('.columns', {},
      h('.stack', {},
        card('Hottest functions', hottestTable(run)),
        omissions.length > 0 && card('Left out of this page', notes(omissions))),
      h('.stack', {},
        card('Completeness', completeness),
        card('Modules', moduleTable(run)),
        run.threads.length > 1 && card('Threads', threadTable(run)),
        card('Recording', recordingFacts(run)))),
    aboutPage());
}
