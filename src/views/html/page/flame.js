// The flame graph, with its roots on top. Only frames that are wide enough to see become elements.

import {h, linkRow} from './dom.js';
import {flameNodes, nodeAt, zoomPath} from './flame_tree.js';
import {FRAME_HEIGHT, frameElement, functionColour, legend, MODULE_COLOURS, NO_COLOUR, watchFrames} from './frames.js';
import {onViewKey} from './keys.js';
import {functionLink, isSplitOff} from './names.js';
import {amount, amountText, counted, difference, growth, heaviest, share, signed, sum} from './numbers.js';
import {search} from './search.js';
import {go, viewLink} from './state.js';

const MIN_FRAME_PIXELS = 2;
const MARK_PIXELS = 6;
const CHANGE_COLOURS = [['--hue:8;--vivid:1;--weight:1', 'grew'], ['--hue:212;--vivid:1;--weight:1', 'shrank']];

// The old and the new weight of the frame's stack, if there are two profiles.
function sidesOf(run, frame) {
  if (frame.there === undefined) return null;
  return run.profile.side === 0 ? [frame.here, frame.there] : [frame.there, frame.here];
}

function frameColour(run, frame) {
  const sides = sidesOf(run, frame);
  if (!sides) return frame.fn ? functionColour(frame.fn) : NO_COLOUR;
  const [before, after] = sides.map(Number);
  const strength = Math.sqrt(Math.abs(after - before) / Math.max(before, after, 1)).toFixed(2);
  return `--hue:${after > before ? 8 : 212};--vivid:${strength};--weight:${strength}`;
}

function describeFrame(run, frame) {
  const sides = sidesOf(run, frame);
  const figures = [
    amount(frame.weight, run.metric, frame.isExact), ` ${run.metric.name} (${share(frame.weight, run.total)})`,
    frame.fn && frame.self !== undefined && [' · ', amount(frame.self, run.metric, frame.isSelfExact), ' of its own'],
    frame.fn && frame.calls > 0 && ` · ${frame.isExact ? '' : '~'}${counted(frame.calls, 'call')}`,
    sides && ` · ${signed(difference(...sides), run.metric)} (${growth(...sides)})`,
  ];
  return [frame.fn ? functionLink(frame.fn) : h('span.name', {}, frame.name), h('span.quiet', {}, figures)];
}

// The matching frames that have no matching frame above them.
function outermostMatches(roots, isMatch) {
  const matches = [];
  for (const pending = [...roots]; pending.length > 0;) {
    const node = pending.pop();
    if (isMatch(node)) matches.push(node);
    else for (const child of node.children || []) pending.push(child);
  }
  return matches;
}

// The graph may lack light stacks, so a figure comes from the table of functions wherever that has it.
function matchedFigure(run, found, root, isMatch, isBottomUp) {
  const whole = found.filter(fn => !isSplitOff(fn));
  const figure = (value, isExact, what) =>
    [amount(value, run.metric, isExact), ` ${what} (${share(value, run.total)})`];
  const functions = counted(found.length, 'function');
  if (found.length === 0) return 'Nothing matches';
  if (!run.hasStacks || isBottomUp) {
    return figure(sum(found.map(fn => fn.self)), found.every(fn => fn.isSelfExact), `in ${functions}`);
  }
  if (whole.length === 1) return figure(whole[0].inclusive, whole[0].isExact, 'inclusive');
  const isWhole = Number(root.data.cut) === 0 && !root.descendants().some(node => node.data.isPlaceholder);
  const frames = outermostMatches([root], isMatch).map(node => node.data);
  const weight = sum(frames.map(frame => frame.weight));
  return [!isWhole && 'at least ', figure(weight, frames.every(frame => frame.isExact), `under ${functions}`)];
}

function visibleNodes(zoom, isWide) {
  const visible = zoom.ancestors().reverse();
  for (let i = visible.length - 1; i < visible.length; i++) visible.push(...(visible[i].children || []).filter(isWide));
  return visible;
}

// A match that is too narrow to draw gets a mark just below the last frame that is drawn above it. Of matches that
// would share a place, the heaviest has it.
function markedNodes(zoom, visible, isWide, isMatch, leftOf) {
  const marks = new Map();
  for (const parent of visible.slice(zoom.depth)) {
    for (const node of outermostMatches((parent.children || []).filter(child => !isWide(child)), isMatch)) {
      const place = `${parent.depth} ${Math.floor(leftOf(node) * window.innerWidth / MARK_PIXELS)}`;
      const rival = marks.get(place);
      if (!rival || rival.node.value < node.value) marks.set(place, {node, row: parent.depth + 1});
    }
  }
  return [...marks.values()];
}

// Without this bar, callees that are too narrow to draw would look like the frame's own weight.
function lighterFrames(node, isWide, place) {
  const children = node.children || [];
  const drawn = children.filter(isWide).reduce((total, child) => total + child.value, 0);
  // Bottom up, a frame's own weight is not known, but the root has none.
  const all = node.data.self === undefined ? children.reduce((total, child) => total + child.value, 0) :
    node.value - Number(node.data.self);
  const [left, width] = [place.left + place.width * drawn / node.value, place.width * (all - drawn) / node.value];
  const pixels = width * window.innerWidth;
  const style = `left:${100 * left}%;width:${100 * width}%;top:${(node.depth + 1) * FRAME_HEIGHT}px`;
  return pixels >= MARK_PIXELS && h('.lighter', {style, title: 'Too narrow to draw'}, pixels > 100 && 'lighter frames');
}

function hint(run, {cut, maxDepth}, isBottomUp) {
  return h('.hint', {},
    !run.hasStacks && 'This shows modules and functions; for stacks and for the bottom-up form, record with --stacks. ',
    isBottomUp && 'The top row has what each function did itself, and below each frame are its callers. ',
    h('span.minor', {}, 'Click or Enter zooms, the arrow keys move, o opens the function, Esc zooms out. '),
    Number(cut) > 0 && `Stacks of up to ${amountText(cut, run.metric)} ${run.metric.name} may be left out. `,
    maxDepth && `Only the nearest ${maxDepth - 1} callers are shown.`);
}

export function flameView(run, state) {
  const isBottomUp = run.hasStacks && state.form === 'bottom-up';
  const [root] = flameNodes(run, isBottomUp);
  const zoom = nodeAt(root, state.zoom);
  const span = zoom.x1 - zoom.x0 || 1;
  const leftOf = node => (node.depth <= zoom.depth ? 0 : (node.x0 - zoom.x0) / span);
  const widthOf = node => (node.depth <= zoom.depth ? 1 : (node.x1 - node.x0) / span);
  const isWide = node => widthOf(node) * window.innerWidth >= MIN_FRAME_PIXELS;
  const link = fields => viewLink('flame', {form: state.form, q: state.q, ...fields});
  const zoomLink = node => link({zoom: zoomPath(node)});

  const {found, how} = state.q ? search(run.functions, state.q) : {found: []};
  const matching = new Set(found.map(fn => fn.index));
  const isMatch = node => Boolean(node.data.fn) && matching.has(node.data.fn.index);

  const visible = visibleNodes(zoom, isWide);
  const items = new Map(visible.map(node => {
    const classes = (isMatch(node) ? '.match' : '') + (node.depth < zoom.depth ? '.above' : '');
    const colour = frameColour(run, node.data);
    const shape = {...node.data, left: leftOf(node), width: widthOf(node), row: node.depth, colour};
    const focus = node === zoom ? {tabindex: 0, 'data-focus': true} : {};
    return [frameElement(classes, shape, {href: zoomLink(node), ...focus}), node];
  }));
  for (const {node, row} of found.length > 0 ? markedNodes(zoom, visible, isWide, isMatch, leftOf) : []) {
    const left = Math.min(leftOf(node), 1 - MARK_PIXELS / window.innerWidth);
    const shape = {...node.data, left, width: 0, row, colour: NO_COLOUR};
    items.set(frameElement('.match.mark', shape, {href: zoomLink(node)}), node);
  }

  const bars = visible.slice(zoom.depth)
    .map(node => lighterFrames(node, isWide, {left: leftOf(node), width: widthOf(node)}));
  const height = (visible[visible.length - 1].depth + 2) * FRAME_HEIGHT;
  const graph = h(state.q ? '.flame.searching' : '.flame', {style: `height:${height}px`}, bars, [...items.keys()]);
  const {details, onKey} = watchFrames(graph, items,
    {resting: zoom, describe: node => describeFrame(run, node.data), functionOf: node => node.data.fn});
  onViewKey(event => (event.key === 'Escape' ? go(zoomLink(root)) : onKey(event)));
  // A deep frame would otherwise open below the window, under all its callers.
  queueMicrotask(() => graph.parentElement.scrollTo(0, Math.max(zoom.depth - 8, 0) * FRAME_HEIGHT));

  const best = found.length > 0 && heaviest(outermostMatches([root], isMatch), node => node.value);
  const forms = [['Top down', link({form: null}), !isBottomUp], ['Bottom up', link({form: 'bottom-up'}), isBottomUp]];
  return h('.workspace', {},
    h('.toolbar', {},
      run.hasStacks && linkRow('.switch', 'Form', forms),
      details,
      legend(root.data.there === undefined ? MODULE_COLOURS : CHANGE_COLOURS),
      zoom.depth > 0 && h('a.button', {href: zoomLink(root)}, 'Reset zoom')),
    Boolean(state.q) && h('.toolbar.found', {},
      h('span.badge', {id: 'matched'}, matchedFigure(run, found, root, isMatch, isBottomUp)),
      h('span.details.quiet', {id: 'how'}, how),
      best && h('a.button', {href: zoomLink(best), 'data-first': true}, 'Zoom to the heaviest'),
      found.length > 0 && h('a.button', {href: viewLink('functions', {q: state.q})}, 'List them')),
    h('.canvas', {'data-scroll': 'pan'}, graph),
    hint(run, root.data, isBottomUp));
}
