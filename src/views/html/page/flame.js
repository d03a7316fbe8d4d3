// The flame graph, with its roots on top. Only frames that are wide enough to see become elements.

import {hierarchy, partition} from 'd3-hierarchy';

import {h, hasModifier} from './dom.js';
import {count, difference, growth, markedCount, share, signed} from './numbers.js';
import {functionLink, linkTo, matcher, RUNS, viewLink} from './state.js';

const FRAME_HEIGHT = 21;
const MIN_FRAME_PIXELS = 2;
const MIN_LABEL_PIXELS = 28;

const flameTrees = new Map();

function framesFromStacks(run, root) {
  const path = [root];
  for (const [index, depth, inclusive, self, calls, isExact, paired, other] of run.flame) {
    const frame = {name: '[folded]', inclusive, isInexact: !isExact, paired, other, children: []};
    if (typeof index === 'string') frame.name = index;
    else Object.assign(frame, {self, calls});
    if (typeof index === 'number') Object.assign(frame, {fn: run.functions[index], name: run.functions[index].name});
    path[depth].children.push(frame);
    path[depth + 1] = frame;
  }
}

function framesFromModules(run, root) {
  const byModule = new Map(run.modules.map(module =>
    [module, {name: module.name, inclusive: module.total, children: []}]));
  for (const fn of run.functions) {
    byModule.get(fn.module).children.push({name: fn.name, fn, inclusive: fn.self, calls: fn.calls, children: []});
  }
  root.children = [...byModule.values()];
}

// All nodes in preorder, laid out between 0 and 1.
function flameNodes(run) {
  if (flameTrees.has(run)) return flameTrees.get(run);
  const top = {name: 'all', inclusive: run.total, children: []};
  const otherRun = RUNS[1 - run.side];
  if (otherRun && RUNS.every(side => side.hasStacks)) Object.assign(top, {paired: run.total, other: otherRun.total});
  (run.hasStacks ? framesFromStacks : framesFromModules)(run, top);
  const root = hierarchy(top).each(node => {
    node.value = Number(node.data.inclusive);
  });
  const nodes = [];
  partition()(root.sort((a, b) => b.value - a.value)).eachBefore(node => {
    node.id = nodes.push(node) - 1;
  });
  flameTrees.set(run, nodes);
  return nodes;
}

// The old and the new weight of the frame's stack, if there are two profiles.
function sidesOf(run, frame) {
  if (frame.other === undefined) return null;
  return run.side === 0 ? [frame.paired, frame.other] : [frame.other, frame.paired];
}

function frameColour(run, frame) {
  const sides = sidesOf(run, frame);
  if (sides) {
    const [before, after] = sides.map(Number);
    const strength = Math.sqrt(Math.abs(after - before) / Math.max(before, after, 1));
    return `--hue:${after > before ? 8 : 212};--vivid:${strength.toFixed(2)};--weight:${strength.toFixed(2)}`;
  }
  if (!frame.fn) return '--hue:0;--vivid:0;--weight:0';
  let hash = 0;
  for (const letter of frame.name.slice(0, 40)) hash = (hash * 31 + letter.codePointAt(0)) % 1009;
  const [hue, vivid] = frame.fn.module.isProgram ? [14 + hash % 32, 1] : [172 + hash % 40, 0.55];
  return `--hue:${hue};--vivid:${vivid};--weight:${0.5 + hash % 7 / 20}`;
}

function describeFrame(run, frame) {
  const inclusive = markedCount(frame.inclusive, !frame.isInexact);
  const figures = [`${inclusive} ${run.metric} (${share(frame.inclusive, run.total)})`];
  if (frame.self !== undefined) figures.push(`${count(frame.self)} of its own`);
  if (frame.calls !== undefined) figures.push(`${count(frame.calls)} ${frame.calls === 1 ? 'call' : 'calls'}`);
  const sides = sidesOf(run, frame);
  if (sides) figures.push(`${signed(difference(...sides))} (${growth(...sides)})`);
  const name = frame.fn ? functionLink(run, frame.fn) : h('span.name', {}, frame.name);
  return [name, h('span.quiet', {}, figures.join(' · '))];
}

// Counts each instruction once, however many matching frames are above it.
function matchedWeight(root, isMatch) {
  let weight = BigInt(0);
  for (const pending = [root]; pending.length > 0;) {
    const node = pending.pop();
    if (isMatch(node)) weight += BigInt(node.data.inclusive);
    else for (const child of node.children || []) pending.push(child);
  }
  return weight;
}

function visibleNodes(zoom, pixelsOf) {
  const visible = zoom.ancestors().reverse();
  for (let i = visible.length - 1; i < visible.length; i++) {
    visible.push(...(visible[i].children || []).filter(child => pixelsOf(child) >= MIN_FRAME_PIXELS));
  }
  return visible;
}

function neighbour(node, key, visible) {
  if (key === 'ArrowUp') return node.parent;
  if (key === 'ArrowDown') return visible.find(other => other.parent === node);
  const level = visible.filter(other => other.depth === node.depth);
  return level[level.indexOf(node) + {ArrowLeft: -1, ArrowRight: 1}[key]];
}

function flameLegend(root) {
  const key = (style, text) => h('span', {}, h('i.swatch', {style}), text);
  const compares = root.data.other !== undefined;
  return h('.legend', {}, compares ?
    [key('--hue:8;--vivid:1;--weight:1', 'grew'), key('--hue:212;--vivid:1;--weight:1', 'shrank')] :
    [key('--hue:28;--vivid:1;--weight:.6', 'program'), key('--hue:190;--vivid:.55;--weight:.6', 'libraries')]);
}

export function flameView(run, state) {
  const nodes = flameNodes(run);
  const zoom = nodes[state.zoom] || nodes[0];
  const span = zoom.x1 - zoom.x0 || 1;
  const widthOf = node => (node.depth <= zoom.depth ? 1 : (node.x1 - node.x0) / span);
  const pageWidth = window.innerWidth;
  const visible = visibleNodes(zoom, node => widthOf(node) * pageWidth);
  const matches = matcher(state.q);
  const isMatch = node => Boolean(state.q) && node.depth > 0 && matches(node.data.name);
  const zoomLink = node => linkTo({...state, zoom: node.id || null});
  const details = h('.details', {'aria-live': 'polite'}, describeFrame(run, zoom.data));

  const elements = new Map(visible.map(node => {
    const left = node.depth <= zoom.depth ? 0 : (node.x0 - zoom.x0) / span;
    const place = `left:${100 * left}%;width:${100 * widthOf(node)}%;top:${node.depth * FRAME_HEIGHT}px`;
    const marks = (isMatch(node) ? '.match' : '') + (node.depth < zoom.depth ? '.above' : '');
    return [node, h(`a.frame${marks}`, {
      href: zoomLink(node),
      style: `${place};${frameColour(run, node.data)}`,
      title: node.data.name,
      tabindex: node === zoom ? 0 : -1,
      'data-focus': node === zoom,
      'data-node': node.id,
    }, widthOf(node) * pageWidth >= MIN_LABEL_PIXELS && node.data.name)];
  }));

  const nodeOf = event => nodes[event.target.dataset.node] || zoom;
  let shown = zoom;
  // Replacing a link while it is being clicked would lose the click.
  const describe = node => {
    if (node !== shown) details.replaceChildren(...describeFrame(run, node.data));
    shown = node;
  };
  const show = event => describe(nodeOf(event));
  const onkeydown = event => {
    const node = nodeOf(event);
    if (hasModifier(event)) return;
    if (event.key === 'Escape') location.hash = zoomLink(nodes[0]);
    if (event.key === 'o' && node.data.fn) location.hash = viewLink(run, 'function', {fn: node.data.fn.index});
    if (!event.key.startsWith('Arrow')) return;
    event.preventDefault();
    const next = elements.get(neighbour(node, event.key, visible));
    if (next) next.focus();
  };
  const height = (visible[visible.length - 1].depth + 1) * FRAME_HEIGHT;
  const graph = h(state.q ? '.flame.searching' : '.flame', {
    style: `height:${height}px`, onmouseover: show, onfocusin: show, onkeydown,
    onmouseleave: () => describe(zoom),
  }, [...elements.values()]);

  const matched = state.q && matchedWeight(nodes[0], isMatch);
  return h('.workspace', {},
    h('.toolbar', {}, details,
      Boolean(state.q) && h('span.badge', {id: 'matched'},
        `${run.flameLeftOut.length > 0 ? 'at least ' : ''}${count(matched)} matched (${share(matched, run.total)})`),
      flameLegend(nodes[0]),
      zoom.depth > 0 && h('a.button', {href: zoomLink(nodes[0])}, 'Reset zoom')),
    h('.canvas', {}, graph),
    h('.hint', {}, !run.hasStacks && 'This shows modules and functions; for stacks, record with --stacks. ',
      'Click or Enter zooms, the arrow keys move, o opens the function, Esc zooms out. ',
      run.flameLeftOut));
}
