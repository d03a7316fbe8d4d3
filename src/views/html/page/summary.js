import {inMetric} from './data.js';
import {card, factList, h, notes, tile} from './dom.js';
import {findings} from './findings.js';
import {amount, count, counted, metricTitle} from './numbers.js';
import {viewLink} from './state.js';
import {amountColumn, functionColumn, shareColumn, table} from './table.js';

const HOTTEST_SHOWN = 12;

function moduleTable(run) {
  const name = module => h('.cell', {},
    h('a.name', {href: viewLink('functions', {module: module.index}), title: module.path}, module.name),
    !module.isExact && h('span.badge', {}, Number(module.total) > 0 ? 'not exact' : 'not counted'));
  return table([
    {title: 'Module', key: module => module.name, cell: name, isText: true},
    amountColumn(metricTitle(run.metric), run.metric, module => module.total),
    shareColumn(module => module.total, run.total),
  ], run.modules, {name: 'module', order: metricTitle(run.metric)});
}

function hottestTable(run) {
  const self = fn => fn.self;
  const order = metricTitle(run.metric);
  const columns = [
    functionColumn(), amountColumn(order, run.metric, self, fn => fn.isSelfExact), shareColumn(self, run.total),
  ];
  return [
    table(columns, run.functions.slice(0, HOTTEST_SHOWN).filter(fn => Number(fn.self) > 0), {order}),
    h('a.onward', {href: viewLink('functions')}, 'All functions'),
  ];
}

function recordingFacts(run) {
  const {file, commands, labels, only, recordings} = run.profile;
  const facts = [['profile', file], ...commands.map(command => ['command', command]), ...labels];
  if (only) facts.push(['only', only]);
  if (recordings > 1) facts.push(['sum of', `${count(recordings)} recordings`]);
  facts.push(['stacks', run.hasStacks ? 'recorded' : 'not recorded; add --stacks for inclusive costs']);
  return factList(facts);
}

function tiles(run) {
  const others = run.profile.metrics.filter(metric => metric.isProminent && metric !== run.metric);
  const total = ({metric, total: value, metricKind}) =>
    tile(metricTitle(metric), amount(value, metric), metricKind || 'counted one by one');
  const exactModules = run.modules.filter(module => module.isExact).length;
  return h('.tiles', {},
    total(run),
    run.metric.name !== 'calls' && tile('Calls', count(run.calls), `of ${counted(run.functionCount, 'function')}`),
    others.map(metric => total(inMetric(run, metric.name))),
    tile('Completeness', run.isExact ? 'Exact' : 'Has gaps',
      `${exactModules} of ${counted(run.modules.length, 'module')} exact`, run.isExact ? 'better' : 'wary'));
}

function aboutPage() {
  const keys = [['1 2 3', 'views'], ['/', 'search'], ['m', 'metric'], ['p', 'part'], ['t', 'theme'],
    ['arrows', 'move'], ['Enter', 'open or zoom']];
  return h('footer', {},
    h('p', {}, keys.map(([key, action]) => h('span', {}, h('kbd', {}, key), ` ${action}`))),
    h('details', {}, h('summary', {}, 'Licences of the graph libraries'),
      h('pre', {}, document.getElementById('licences').textContent)));
}

export function summaryView(run) {
  const completeness = run.gaps.length > 0 ? notes(run.gaps) : h('p.empty', {}, 'Everything that ran was counted.');
  const omissions = [...run.profile.leftOut, ...run.profile.advice];
  if (!run.profile.hasSourceText) omissions.push('The text of source lines is left out, as --no-source asked.');
  return h('.page', {},
    tiles(run),
    card('Look at these first', findings(run)),
    h('.columns', {},
      h('.stack', {},
        card('Hottest functions', hottestTable(run)),
        omissions.length > 0 && card('Left out of this page', notes(omissions))),
      h('.stack', {},
        card('Completeness', completeness),
        card('Modules', moduleTable(run)),
        card('Recording', recordingFacts(run)))),
    aboutPage());
}
