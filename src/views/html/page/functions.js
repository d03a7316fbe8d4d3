import {card, h} from './dom.js';
import {count, share} from './numbers.js';
import {matcher, remember} from './state.js';
import {countColumn, functionColumn, moduleColumn, shareColumn, table} from './table.js';

export function functionsView(run, state) {
  const matches = matcher(state.q);
  const rows = run.functions.filter(fn => matches(`${fn.name} ${fn.module.name} ${fn.address}`));
  const columns = [
    functionColumn(run),
    moduleColumn(fn => fn.module),
    countColumn('Calls', fn => fn.calls),
    countColumn(run.metricTitle, fn => fn.self),
    shareColumn(fn => fn.self, run.total),
  ];
  if (run.hasStacks) {
    columns.push(countColumn('Inclusive', fn => fn.inclusive, fn => fn.isExact),
      shareColumn(fn => fn.inclusive, run.total));
  }
  const sum = rows.reduce((total, fn) => total + BigInt(fn.self), BigInt(0));
  const weight = `${share(sum, run.total)} of the ${run.metric}`;
  const title = `${count(rows.length)} of ${count(run.functionCount)} functions, ${weight}`;
  const options = {order: state.sort || run.metricTitle, onSort: sort => remember({sort}), empty: 'Nothing matches.'};
  return h('.page.wide', {}, card(title, table(columns, rows, options)));
}
