// What to look at first. Each finder gives a title and a few lines that link to their place, or no lines at all.

import {arcsOf, inMetric} from './data.js';
import {h} from './dom.js';
import {flameNodes, zoomPath} from './flame_tree.js';
import {chainOf, placeText, readCode} from './listing.js';
import {functionLink, ownName} from './names.js';
import {amount, count, counted, duration, heaviest, share, sum} from './numbers.js';
import {figurePlace, partLink, stackText} from './parts.js';
import {viewLink} from './state.js';

const LINES_OF_A_FINDING = 3;
const FRAMES_OF_A_PATH = 6;
// Below this share of a sampled metric, a function's figure is mostly noise.
const LEAST_SHARE = 0.02;
const SYSTEM_HEADER = /^\/(usr\/(include|lib)|rustc)\//;

function first(items, key) {
  return items.filter(item => Number(key(item)) > 0).sort((a, b) => Number(key(b)) - Number(key(a)))
    .slice(0, LINES_OF_A_FINDING);
}

function figure(run, value, isExact = true) {
  return h('span.quiet', {},
    ' ', amount(value, run.metric, isExact), ` ${run.metric.name}, ${share(value, run.total)}`);
}

// It follows the heaviest callee for as long as that weighs more than the frame itself, and more than a quarter of it.
function hottestPath(run) {
  let node = run.hasStacks ? flameNodes(run, false)[0] : {};
  const goesOn = ({children: [child] = [], data, value, depth}) => child && !child.data.isPlaceholder &&
    (depth === 0 || child.value >= Math.max(Number(data.self), value / 4));
  while (goesOn(node)) node = node.children[0];
  if (!node.parent) return [];
  const names = node.ancestors().reverse().slice(1).map(frame => ownName(frame.data.brief));
  const path = (names.length > FRAMES_OF_A_PATH ? ['…', ...names.slice(-FRAMES_OF_A_PATH)] : names).join(' › ');
  const link = h('a.path', {href: viewLink('flame', {zoom: zoomPath(node)})}, path);
  return ['Hottest path', [[link, figure(run, node.data.weight, node.data.isExact)]]];
}

// Code that was inlined from a system header counts for the line that used it, since that is the one to edit.
function hottestLine(code) {
  const isOwnCode = place => !SYSTEM_HEADER.test(code.files[place.file].path);
  const lines = new Map();
  for (const row of code.rows) {
    const chain = chainOf(row.place).filter(place => placeText(code, place));
    const place = chain.find(isOwnCode) || chain.pop();
    if (place) lines.set(place.id, {place, value: sum([(lines.get(place.id) || {value: 0}).value, row.value])});
  }
  return heaviest([...lines.values()], line => line.value) || {};
}

function hottestCode(run) {
  const [fn] = run.functions;
  if (!fn || Number(fn.self) === 0) return [];
  const lines = [[functionLink(fn), figure(run, fn.self, fn.isSelfExact)]];
  // The listing of a function also has the code that was inlined in it, which may have rows of its own.
  const code = readCode(run, fn);
  if (code && code.rows && code.part === run.part && code.metric === run.metric && code.total === fn.self) {
    const {place, value} = hottestLine(code);
    const href = place && viewLink('function', {fn: fn.index, line: place.id});
    if (place) lines.push([h('a.path', {href}, placeText(code, place)), ` has ${share(value, fn.self)} of that`]);
  }
  return ['Hottest function', lines];
}

// Time that instructions do not explain goes to cache misses, slow instructions or the kernel.
function slowestInstructions(run) {
  const [time, work] = [inMetric(run, 'cpu_ns'), inMetric(run, 'instructions')];
  if (!time) return [];
  const pace = fn => Number(fn.self) / Number(work.functionAt(fn.index).self);
  const candidates = time.functions.filter(fn => fn.self >= LEAST_SHARE * time.total && Number.isFinite(pace(fn)));
  return ['Most time for each instruction', first(candidates, pace).map(fn =>
    [functionLink(fn, {metric: 'cpu_ns'}), ` ~${duration(pace(fn))} each`, figure(time, fn.self)])];
}

function mostOf(title, metricName) {
  return run => {
    const other = inMetric(run, metricName);
    if (!other || other === run && metricName !== 'wait_ns') return [];
    return [title, first(other.functions, fn => fn.self).map(fn =>
      [functionLink(fn, {metric: metricName, tab: 'calls'}), figure(other, fn.self, fn.isSelfExact)])];
  };
}

function uncountedModule(run, module) {
  const time = inMetric(run, 'cpu_ns');
  const spent = time && time.modules.find(other => other.index === module.index);
  const isInside = index => run.profile.functions[index].module.index === module.index;
  const entries = arcsOf(run).arcs.filter(arc => isInside(arc.callee) && !isInside(arc.caller) && arc.calls > 0);
  const href = viewLink('functions', {metric: 'cpu_ns', module: module.index});
  const busiest = heaviest(entries, arc => arc.calls);
  return [
    h('span.name', {title: module.path}, module.name),
    busiest && [` was called ${counted(sum(entries.map(arc => arc.calls)), 'time')}, most by `,
      functionLink(run.profile.functions[busiest.caller], {tab: 'calls'})],
    spent && Number(spent.total) > 0 && [busiest ? ', and ' : ' ', h('a', {href}, 'took'), figure(time, spent.total)],
  ];
}

function uncounted(run) {
  const work = inMetric(run, 'instructions');
  // The vDSO is the kernel's code, like a system call.
  const modules = work.modules.filter(({isExact, total, path}) => !isExact && Number(total) === 0 && path !== '[vdso]');
  if (run.isExact) return [];
  const advice = [h('span.quiet', {}, 'Completeness, below, has the causes.',
    !inMetric(run, 'cpu_ns') && modules.length > 0 && ' Record with --time to see how long this code takes.')];
  const lines = modules.slice(0, LINES_OF_A_FINDING).map(module => uncountedModule(work, module));
  return [modules.length > 0 ? 'Ran uncounted' : 'Counts are not exact', [...lines, advice]];
}

function threadFigure(title, field, describe) {
  return run => [title, first(run.tables.thread ? run.tables.thread.rows : [], row => row[field]).map(row =>
    [partLink(run, 'thread', row), ' ', describe(row), row[`${field}_at`] && [' at ', figurePlace(run, row, field)],
      field === 'faults' && h('.quiet', {}, `Open at the end: ${stackText(row)}`)])];
}

const FINDERS = [
  threadFigure('Faults', 'faults', row => `had ${counted(row.faults, 'fault')}, the last`),
  hottestPath,
  hottestCode,
  slowestInstructions,
  mostOf('Longest waits', 'wait_ns'),
  uncounted,
  mostOf('Most allocations', 'allocations'),
  mostOf('Memory still held at the end', 'leaked_bytes'),
  mostOf('Most misses of the last cache', 'll_misses'),
  threadFigure('Longest with interrupts masked', 'longest_masked',
    row => `ran ${count(row.longest_masked)} instructions`),
  threadFigure('Most stack', 'stack_bytes', row => `used ${count(row.stack_bytes)} bytes`),
];

export function findings(run) {
  const found = FINDERS.map(find => find(run)).filter(([, lines = []]) => lines.length > 0);
  if (found.length === 0) return h('p.empty', {}, `Nothing here has any ${run.metric.name}.`);
  return h('dl.findings', {}, found.map(([title, lines]) =>
    h('.finding', {}, h('dt', {}, title), lines.map(line => h('dd', {}, line)))));
}
