// The difference of two profiles, by function name as in `tally diff`.

import {cached, embedded, otherRun, PROFILES, runOf, WHOLE_RUN} from './data.js';
import {baseName, card, h, messagePage, notes, tile} from './dom.js';
import {nameParts} from './names.js';
import {amountText, count, difference, growth, heaviest, metricTitle, signed, toneOf} from './numbers.js';
import {search} from './search.js';
import {viewLink} from './state.js';
import {amountColumn, minor, moduleColumn, table} from './table.js';

const PAIRS = embedded('twins') || [];
const TWINS = [new Map(PAIRS), new Map(PAIRS.map(([before, after]) => [after, before]))];

// The index of the same function in the other profile, or undefined.
export function twinOf(profile, index) {
  return TWINS[profile.side].get(index);
}

// The function's own value in the old and the new profile; null if that is not known.
export function sidesOf(run, fn) {
  const [other, twin] = [otherRun(run), twinOf(run.profile, fn.index)];
  if (!other || twin === undefined || fn.isUnknown || other.functionAt(twin).isUnknown) return null;
  const values = [fn.self, other.functionAt(twin).self];
  return run.profile.side === 0 ? values : values.reverse();
}

const changesIn = cached(part => {
  const changes = embedded('changes', part.number);
  const rows = changes && changes.rows.map(([name, path, before, after, side, members, remark]) =>
    ({name, brief: name, module: {path, name: baseName(path)}, before, after, side, members, remark}));
  return changes && {...changes, rows};
});

// A row sums all functions of its name, and opens the one that changed most.
function changedName(run, row) {
  const own = run.profile.side === row.side ? run : otherRun(run);
  const change = index => {
    const [before, after] = sidesOf(own, own.functionAt(index)) || [0, own.functionAt(index).self];
    return Math.abs(Number(difference(before, after)));
  };
  if (row.members.length === 0) return h('span.name', {title: row.name}, nameParts(row.name));
  const side = row.side === 0 ? 'old' : null;
  return h('.cell', {},
    h('a.name', {href: viewLink('function', {side, fn: heaviest(row.members, change)}), title: row.name},
      nameParts(row.name)),
    row.members.length > 1 &&
      h('a.badge', {href: viewLink('functions', {side, q: row.name})}, `sum of ${row.members.length}`));
}

function changeColumn(title, {metric, at}) {
  const change = row => difference(row.before[at], row.after[at]);
  const cell = row => h(`span.${toneOf(change(row))}`, {}, signed(change(row), metric));
  return {title, key: row => Number(change(row)), cell};
}

function measuresShown(run, changes) {
  const names = new Set([run.metric.name, 'instructions', 'calls', changes.hasTakenBranches && 'taken_branches']);
  return [...names].filter(Boolean).map(name => ({
    metric: run.profile.metrics.find(metric => metric.name === name) || {name},
    at: changes.measures.indexOf(name),
  }));
}

export function changesView(run, state) {
  const changes = changesIn(run.part);
  if (!changes || !otherRun(run)) {
    const hasMetric = runOf(PROFILES[1 - run.profile.side], WHOLE_RUN, run.metric.name);
    const lacking = hasMetric ? run.part.label : run.metric.name;
    return messagePage('Nothing to compare', `Only ${run.profile.file} has ${lacking}.`);
  }
  const measures = measuresShown(run, changes);
  const [{metric, at}, ...others] = measures;
  const size = row => Math.abs(Number(difference(row.before[at], row.after[at])));
  const {found, how} = search([...changes.rows].sort((a, b) => size(b) - size(a)), state.q);
  const columns = [
    {title: 'Function', key: row => row.name, cell: row => changedName(run, row), isText: true},
    ...found.some(row => row.remark) ? [minor({title: 'Remark', cell: row => row.remark, isText: true})] : [],
    moduleColumn(row => row.module),
    minor(amountColumn('Old', metric, row => row.before[at])),
    minor(amountColumn('New', metric, row => row.after[at])),
    changeColumn('Change', measures[0]),
    {title: 'Relative', cell: row => growth(row.before[at], row.after[at])},
    ...others.map(other => minor(changeColumn(metricTitle(other.metric), other))),
  ];
  const tiles = measures.map(measure => {
    const sides = [changes.before[measure.at], changes.after[measure.at]];
    const [before, after] = sides.map(value => amountText(value, measure.metric));
    const change = difference(...sides);
    return tile(metricTitle(measure.metric), signed(change, measure.metric),
      `${growth(...sides)}, from ${before} to ${after}`, toneOf(change));
  });
  const files = `from ${PROFILES[0].file} to ${PROFILES[1].file}`;
  const all = changes.rows.length + changes.leftOut;
  const title = `${count(found.length)} of ${count(all)} functions that changed ${files}`;
  return h('.page.wide', {}, h('.tiles', {}, tiles),
    changes.notes.length > 0 && card('Notes', notes(changes.notes)),
    card(title, how && h('p.empty', {id: 'how'}, how), table(columns, found)));
}
