// The difference of two profiles, by function name as in `tally diff`.

import {baseName, card, h, notes, tile} from './dom.js';
import {count, difference, growth, signed, toneOf} from './numbers.js';
import {CHANGES, functionLink, matcher, remember, RUNS} from './state.js';
import {countColumn, moduleColumn, table} from './table.js';

const TITLES = new Map([['instructions', 'Instructions'], ['calls', 'Calls'], ['taken_branches', 'Taken branches']]);
const MEASURES = CHANGES ? CHANGES.measures.map(name => TITLES.get(name) || name) : [];

const CHANGED = CHANGES ? CHANGES.rows.map(([name, path, before, after, indexes]) =>
  ({name, module: {path, name: baseName(path)}, before, after, indexes})) : [];

export function changeOf(run, fn) {
  return CHANGED.find(row => row.indexes[run.side] === fn.index);
}

// The same function in the other profile.
export function counterpart(run, fn) {
  const change = changeOf(run, fn);
  const others = RUNS[1 - run.side].functions;
  return change ? others[change.indexes[1 - run.side]] : others.find(other => other.name === fn.name);
}

function changeColumn(title, measure) {
  const change = row => difference(row.before[measure], row.after[measure]);
  const cell = row => h(`span.${toneOf(change(row))}`, {}, signed(change(row)));
  return {title, key: row => Number(change(row)), cell};
}

function changedName(row) {
  const run = RUNS[row.indexes[1] === null ? 0 : 1];
  const fn = run.functions[row.indexes[run.side]];
  return fn ? functionLink(run, fn, row.name) : row.name;
}

export function changesView(run, state) {
  const matches = matcher(state.q);
  const rows = CHANGED.filter(row => matches(`${row.name} ${row.module.name}`));
  const columns = [
    {title: 'Function', key: row => row.name, cell: changedName, isText: true},
    moduleColumn(row => row.module),
    countColumn('Old', row => row.before[0]),
    countColumn('New', row => row.after[0]),
    changeColumn('Change', 0),
    {title: 'Relative', cell: row => growth(row.before[0], row.after[0])},
    ...MEASURES.map(changeColumn).slice(1),
  ];
  const tiles = MEASURES.map((measure, i) => {
    const [before, after] = [CHANGES.before[i], CHANGES.after[i]];
    const change = difference(before, after);
    const detail = `${growth(before, after)}, from ${count(before)} to ${count(after)}`;
    return tile(measure, signed(change), detail, toneOf(change));
  });
  const files = `from ${RUNS[0].file} to ${RUNS[1].file}`;
  const title = `${count(rows.length)} of ${count(CHANGES.count)} functions that changed ${files}`;
  const options = {order: state.sort || '', onSort: sort => remember({sort}), empty: 'None.'};
  return h('.page.wide', {}, h('.tiles', {}, tiles),
    CHANGES.notes.length > 0 && card('Notes', notes(CHANGES.notes)),
    card(title, table(columns, rows, options)));
}
