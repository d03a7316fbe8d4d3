// The tables of threads, processes, regions and system calls. Their rows have the fields of `tally report`'s JSON.

import {belongsTo, runOf, WHOLE_RUN} from './data.js';
import {card, h, notice} from './dom.js';
import {ownName} from './names.js';
import {count, metricTitle} from './numbers.js';
import {viewLink} from './state.js';
import {amountColumn, countColumn, minor, shareColumn, table} from './table.js';

const NANOSECONDS = {unit: 'nanoseconds'};

// A thread's figures, in the order of their columns. Others follow under their own names.
const FIGURES = new Map([
  ['switches', 'Switches'], ['stack_bytes', 'Stack bytes'], ['sleeps', 'Sleeps'], ['sleep_ns', 'Asleep'],
  ['longest_masked', 'Longest masked'], ['faults', 'Faults'], ['cpu', 'CPU'], ['migrations', 'Migrations'],
]);
const THREAD_FIELDS = ['process', 'thread', 'count', 'least', 'mean', 'greatest'];

function isKnown(value) {
  return value !== null && value !== undefined;
}

function anyHas(rows, field) {
  return rows.some(row => isKnown(row[field]));
}

// The name of a row's part, as a link that chooses it.
export function partLink(run, kind, row, text = row.name) {
  const part = run.profile.parts.find(candidate => candidate.kind === kind && belongsTo(candidate, row));
  if (!part) return h('span.name', {title: text}, text);
  return h('a.name', {href: viewLink('summary', {part: part.key}), title: text}, text);
}

// Where a thread's figure was met, as a link to that instruction.
export function figurePlace(run, row, field) {
  const text = row[`${field}_at`];
  const place = run.profile.figurePlaces.find(candidate => candidate.thread === row.thread && candidate.text === text);
  if (!place) return text;
  const href = viewLink('function', {part: null, fn: place.fn, at: place.address});
  const name = ownName(run.profile.functions[place.fn].brief);
  return h('a', {href, title: text}, place.line ? `${name} (${place.line})` : text);
}

export function stackText(row) {
  return row.stack.map(ownName).join(' › ');
}

function textColumn(title, key) {
  return {title, key, cell: key, isText: true};
}

function idColumn(title, field) {
  return {title, key: row => Number(row[field]), cell: row => isKnown(row[field]) && `${row[field]}`};
}

function metricColumns(run, rows, total) {
  const column = metric => amountColumn(metricTitle(metric), metric, row => row[metric.name]);
  const known = run.profile.metrics.filter(metric => anyHas(rows, metric.name));
  return [
    ...known.includes(run.metric) ? [column(run.metric), shareColumn(row => row[run.metric.name], total)] : [],
    ...known.filter(metric => metric.isProminent && metric !== run.metric).map(column),
  ];
}

// How often an interrupt or a region ran, and the instructions of one run.
function activationColumns(rows) {
  const tenths = new Intl.NumberFormat('en-US', {minimumFractionDigits: 1, maximumFractionDigits: 1});
  return anyHas(rows, 'count') ? [
    countColumn('Runs', row => row.count),
    countColumn('Least', row => row.least),
    {title: 'Mean', key: row => Number(row.mean), cell: row => isKnown(row.mean) && tenths.format(row.mean)},
    countColumn('Greatest', row => row.greatest),
  ] : [];
}

function figureColumns(run, rows) {
  const isMetric = field => run.profile.metrics.some(metric => metric.name === field);
  const unknown = Object.keys(rows[0] || {}).filter(field =>
    !THREAD_FIELDS.includes(field) && !isMetric(field) && rows.some(row => typeof row[field] === 'number'));
  const isTelling = field => rows.some(row => Number(row[field]) > 0) && field !== 'ns_per_instruction';
  return [...new Set([...FIGURES.keys(), ...unknown])].filter(isTelling).flatMap(field => [
    amountColumn(FIGURES.get(field) || field, field.endsWith('_ns') ? NANOSECONDS : {}, row => row[field]),
    anyHas(rows, `${field}_at`) && {title: 'At', cell: row => figurePlace(run, row, field), isText: true},
  ]);
}

const COLUMNS = {
  thread: (run, rows, total) => [
    {...textColumn('Name', row => row.name), cell: row => partLink(run, 'thread', row)},
    minor(textColumn('Kind', row => row.kind)),
    new Set(rows.map(row => row.process)).size > 1 && minor(idColumn('Process', 'process')),
    minor(idColumn('Id', 'thread')),
    ...metricColumns(run, rows, total),
    ...figureColumns(run, rows),
    ...activationColumns(rows),
    {title: 'Open at the end', cell: row => h('span.quiet', {}, stackText(row)), isText: true},
  ],
  process: (run, rows, total) => [
    {title: 'Program', isText: true, cell: row => h('.cell', {style: `padding-left:${Math.min(row.depth, 12)}em`},
      partLink(run, 'process', row, row.command ? row.command.join(' ') : row.name))},
    minor(idColumn('Process', 'process')),
    ...metricColumns(run, rows, total),
    ...[`inclusive_${run.metric.name}`, run.metric.name === 'instructions' && 'inclusive']
      .filter(field => anyHas(rows, field)).slice(0, 1)
      .map(field => amountColumn('With children', run.metric, row => row[field])),
    minor({title: 'Exit', cell: row => isKnown(row.exit) && `${row.exit}`}),
  ],
  region: (run, rows, total) => [
    {...textColumn('Region', row => row.name), cell: row => partLink(run, 'region', row)},
    ...metricColumns(run, rows, total),
    ...activationColumns(rows),
  ],
  syscall: (run, rows) => [
    textColumn('System call', row => row.name),
    countColumn('Count', row => row.count),
    anyHas(rows, 'errors') && countColumn('Errors', row => row.errors),
    ...run.profile.metrics.filter(metric => anyHas(rows, metric.name) && metric.unit === 'nanoseconds')
      .map(metric => amountColumn(metric.name, metric, row => row[metric.name])),
  ],
};

const NOTES = {
  thread: 'Click a name to see only that one in every view.',
  process: 'Each program lies under the one that started it.',
  region: 'A region includes those inside it. Least, mean and greatest are the instructions of one run.',
  syscall: 'To see who makes them, choose the metric syscalls in the flame graph.',
};

export function partsView(kind, title) {
  return run => {
    // The table of the chosen part's own kind lists its siblings too, so that one can go on to another.
    const isOwn = run.part.kind !== kind && (kind in run.tables || kind === 'syscall');
    const source = isOwn ? run : runOf(run.profile, WHOLE_RUN, run.metric.name);
    const {rows, leftOut} = source.tables[kind] || {rows: [], leftOut: 0};
    const columns = COLUMNS[kind](run, rows, source.total).filter(Boolean);
    const order = kind === 'process' ? '' : metricTitle(run.metric);
    const isChosen = row => run.part.kind === kind && belongsTo(run.part, row);
    return h('.page.wide', {},
      source !== run && run.part.kind !== kind &&
        notice(`These figures are those of the whole run; the profile does not have them for one ${run.part.kind}.`),
      kind !== 'syscall' && rows.length > 0 && !anyHas(rows, run.metric.name) &&
        notice(`The profile does not have ${run.metric.name} for each ${kind}.`),
      card(title, table(columns, rows, {order, isChosen})),
      h('.hint', {}, NOTES[kind],
        kind === 'process' && !source.hasStacks && ' To choose one, record with --stacks.',
        leftOut > 0 && ` The page leaves out the ${count(leftOut)} lightest; tally report --by ${kind} has them.`));
  };
}
