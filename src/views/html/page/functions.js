// The table of functions.

import {inMetric} from './data.js';
import {h} from './dom.js';
import {count, metricTitle, NOT_EXACT, share, sum} from './numbers.js';
import {search} from './search.js';
import {linkTo, noScroll} from './state.js';
import {amountColumn, countColumn, functionColumn, minor, moduleColumn, shareColumn, table} from './table.js';

// Such as time beside instructions.
function otherMetricColumns(run) {
  return run.profile.metrics.filter(metric => metric.isProminent && metric !== run.metric).map(metric => {
    const other = inMetric(run, metric.name);
    const self = ({index}) => (other.functionAt(index).isUnknown ? null : other.functionAt(index).self);
    return minor(amountColumn(metricTitle(metric), metric, self, ({index}) => other.functionAt(index).isSelfExact));
  });
}

function columnsOf(run) {
  return [
    functionColumn(),
    moduleColumn(fn => fn.module),
    run.metric.name !== 'calls' && minor(countColumn('Calls', fn => (fn.isOnlyInlined ? null : fn.calls))),
    amountColumn(metricTitle(run.metric), run.metric, fn => fn.self, fn => fn.isSelfExact),
    shareColumn(fn => fn.self, run.total),
    run.hasStacks && amountColumn('Inclusive', run.metric, fn => fn.inclusive, fn => fn.isExact),
    run.hasStacks && shareColumn(fn => fn.inclusive, run.total),
    ...otherMetricColumns(run),
  ].filter(Boolean);
}

export function functionsView(run, state) {
  const module = run.profile.modules[state.module];
  const {found, how} = search(run.functions.filter(fn => !module || fn.module === module), state.q);
  const weight = `${share(sum(found.map(fn => fn.self)), run.total)} of the ${run.metric.name}`;
  const allModules = linkTo({...state, ...noScroll(), module: null, rows: null});
  const leftOut = run.functionCount - run.functions.length;
  return h('.workspace', {},
    h('.toolbar', {},
      h('h1.plain', {}, `${count(found.length)} of ${count(run.functionCount)} functions, ${weight}`),
      h('span.details.quiet', {id: 'how'}, how),
      module && h('a.button', {href: allModules, title: `Only ${module.path}; click for all`}, `${module.name} ✕`)),
    h('.framed', {}, table(columnsOf(run), found, {order: metricTitle(run.metric), empty: 'Nothing matches.'})),
    h('.hint', {},
      found.some(fn => !fn.isExact || !fn.isSelfExact) && `~ marks a figure that is ${NOT_EXACT}. `,
      leftOut > 0 && `The page leaves out the ${count(leftOut)} lightest functions; tally report has them.`));
}
