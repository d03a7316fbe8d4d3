// Who calls a function and whom it calls: as one picture, with the callers on the left, and as two tables.

import {arcsOf} from './data.js';
import {button, card, h, notice, svg} from './dom.js';
import {functionLink, isSplitOff, nameParts} from './names.js';
import {amount, count, counted, greatest, share, sum} from './numbers.js';
import {update} from './state.js';
import {amountColumn, countColumn, functionColumn, minor, shareColumn, table} from './table.js';

const BOXES_AT_FIRST = 10;
// A narrow window has the callers above the function, where many would push it out of sight.
const BOXES_IF_NARROW = 3;
const BOX_HEIGHT = 46;
const WIDEST_RIBBON = 22;
const STAY_IN_TAB = {tab: 'calls'};

// `end` is 'caller' or 'callee'. The heaviest come first.
function neighbours(run, fn, end) {
  const arcs = arcsOf(run).arcs.filter(arc => arc[end === 'caller' ? 'callee' : 'caller'] === fn.index);
  return arcs.map(arc => ({
    ...arc,
    fn: run.profile.functions[arc[end]],
    weight: run.hasStacks ? arc.inclusive : arc.calls,
    isInlined: run.profile.functions[arc.callee].isOnlyInlined,
  }));
}

function box(run, fn, arc) {
  const weight = run.hasStacks &&
    [amount(arc.inclusive, run.metric, arc.isExact), ` (${share(arc.inclusive, fn.inclusive)}), `];
  const calls = arc.isInlined ? 'inlined' : counted(arc.calls, 'call');
  return h('.box', {}, functionLink(arc.fn, STAY_IN_TAB), h('span.quiet', {}, weight, calls));
}

// Each ribbon runs from its box to the function, and is as wide as the arc is heavy.
function ribbons(arcs, most, height, middle, isFromLeft) {
  return svg('svg.ribbons', {viewBox: `0 0 100 ${height}`, preserveAspectRatio: 'none', height, 'aria-hidden': 'true'},
    arcs.map((arc, i) => {
      const y = (i + 0.5) * BOX_HEIGHT + Math.max(middle - arcs.length * BOX_HEIGHT / 2, 0);
      const [from, to] = isFromLeft ? [y, middle] : [middle, y];
      const width = 1 + WIDEST_RIBBON * Number(arc.weight) / (most || 1);
      return svg('path', {d: `M0,${from}C50,${from} 50,${to} 100,${to}`, 'stroke-width': width});
    }));
}

function picture(run, fn, callers, callees, showsAll) {
  const limit = matchMedia('(max-width: 720px)').matches ? BOXES_IF_NARROW : BOXES_AT_FIRST;
  const [left, right] = [callers, callees].map(arcs => (showsAll ? arcs : arcs.slice(0, limit)));
  const rows = Math.max(left.length, right.length, 2);
  const middle = Math.min(rows, BOXES_AT_FIRST) * BOX_HEIGHT / 2;
  const most = greatest([...callers, ...callees].map(arc => arc.weight));
  const centred = boxes => ({style: `padding-top:${Math.max(middle - Math.max(boxes, 1) * BOX_HEIGHT / 2, 0)}px`});
  const side = (kind, arcs, {length: all}) => h(`.side.${kind}`, centred(arcs.length),
    arcs.map(arc => box(run, fn, arc)),
    all === 0 && h('.box.none', {}, `No ${kind}`),
    all > arcs.length && button(`${count(all - arcs.length)} more`, `Show all ${kind}`, () => update({all: 1})));
  return h('.butterfly', {style: `--box:${BOX_HEIGHT}px`},
    side('callers', left, callers),
    ribbons(left, most, rows * BOX_HEIGHT, middle, true),
    h('.side', centred(1), h('.box.centre', {},
      h('span.name', {title: fn.name}, nameParts(fn.brief)),
      h('span.quiet', {}, amount(fn.self, run.metric, fn.isSelfExact), ' of its own'))),
    ribbons(right, most, rows * BOX_HEIGHT, middle, false),
    side('callees', right, callees));
}

function arcTable(run, fn, arcs, name) {
  const calls = countColumn('Calls', arc => arc.calls);
  const columns = [functionColumn(arc => arc.fn, STAY_IN_TAB), run.hasStacks ? minor(calls) : calls];
  if (run.hasStacks) {
    columns.push(amountColumn('Inclusive', run.metric, arc => arc.inclusive, arc => arc.isExact),
      shareColumn(arc => arc.inclusive, fn.inclusive));
  }
  return table(columns, arcs, {name, order: run.hasStacks ? 'Inclusive' : 'Calls'});
}

// The callers must add up to the function's calls, or the page says why they do not.
function missingCallers(run, fn, callers) {
  const missing = BigInt(fn.calls) - sum(callers.map(arc => arc.calls));
  if (missing <= 0) return null;
  const cause = isSplitOff(fn) ? 'This is a part of another function, and has no frames of its own' :
    'A thread, a task or a handler starts here, or code that was not counted made them';
  const cut = arcsOf(run).leftOut > 0 ? ', or they are among the pairs that the page leaves out' : '';
  return h('p.empty', {}, `${counted(missing, 'call has', 'calls have')} no caller here. ${cause}${cut}.`);
}

export function callsTab(run, fn, state) {
  const [callers, callees] = ['caller', 'callee'].map(end => neighbours(run, fn, end));
  const {leftOut} = arcsOf(run);
  const missing = missingCallers(run, fn, callers);
  const unit = run.hasStacks ? `inclusive ${run.metric.name}` : 'calls';
  return h('.stack', {},
    leftOut > 0 && notice(`The page leaves out the ${count(leftOut)} lightest pairs of caller and callee. ` +
      'tally report --by callers has them all.'),
    card(['Callers and callees ', h('span.quiet', {}, `by ${unit}`)], picture(run, fn, callers, callees, state.all)),
    h('.columns', {},
      card('Callers', (callers.length > 0 || !missing) && arcTable(run, fn, callers, 'caller'), missing),
      card('Callees', arcTable(run, fn, callees, 'callee'))));
}
