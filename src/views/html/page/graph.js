// The control-flow graph of a function, laid out by dagre.

import dagre from 'dagre/dist/dagre.min.js';

import {blockLink} from './assembly.js';
import {button, h, svg} from './dom.js';
import {placeText} from './listing.js';
import {count, counted, greatest, heaviest, shade, share, sum} from './numbers.js';
import {remember} from './state.js';

// dagre's time grows faster than the graph.
const MAX_BLOCKS = 60;
const MAX_EDGES = 120;
const MAX_NODE_ROWS = 6;
const MAX_NODE_COLUMNS = 34;
const LETTER_WIDTH = 7.25;
const ROW_HEIGHT = 16;
const PADDING = 9;
// A press that moves further is a drag, and no click.
const DRAG_PIXELS = 4;

function shownPart(code) {
  const byCost = [...code.blocks].sort((a, b) => Number(b.value) - Number(a.value) || Number(b.runs) - Number(a.runs));
  const isCut = byCost.length > MAX_BLOCKS;
  const blocks = byCost.slice(0, MAX_BLOCKS).filter(block => !isCut || Number(block.runs) > 0);
  blocks.sort((a, b) => a.index - b.index);
  const indexes = new Set(blocks.map(block => block.index));
  const between = blocks.flatMap(from =>
    from.successors.filter(([to]) => indexes.has(to)).map(([to, runs]) => ({from, to, runs})));
  const edges = between.sort((a, b) => Number(b.runs) - Number(a.runs)).slice(0, MAX_EDGES);
  return {blocks, edges, edgesLeftOut: between.length - edges.length};
}

// Each block says which of its own edges the picture lacks.
function missingEdges(block, edges) {
  const missing = block.successors.filter(([to]) => !edges.some(edge => edge.from === block && edge.to === to));
  if (missing.length === 0) return [];
  const targets = missing.length > 2 ? counted(missing.length, 'block') : missing.map(([to]) => `B${to}`).join(', ');
  return [`not drawn: → ${targets} ×${count(sum(missing.map(([, runs]) => runs)))}`];
}

function nodeLines(code, block) {
  const rows = block.rows.map(row => `${row.mnemonic} ${row.operands}`);
  if (rows.length > MAX_NODE_ROWS) {
    rows.splice(MAX_NODE_ROWS - 3, rows.length - MAX_NODE_ROWS + 1, `⋮ ${rows.length - MAX_NODE_ROWS + 1} more`);
  }
  const lines = rows.map(text => (text.length > MAX_NODE_COLUMNS ? `${text.slice(0, MAX_NODE_COLUMNS - 1)}…` : text));
  return [`B${block.index}  ×${count(block.runs)}  ${placeText(code, block.rows[0].place)}`, ...lines];
}

function layOut(code, {blocks, edges}) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({nodesep: 24, ranksep: 30, edgesep: 14, marginx: 16, marginy: 16});
  for (const block of blocks) {
    const lines = [...nodeLines(code, block), ...missingEdges(block, edges)];
    const width = greatest(lines.map(line => line.length)) * LETTER_WIDTH + 2 * PADDING;
    graph.setNode(block.index, {block, lines, width, height: lines.length * ROW_HEIGHT + 2 * PADDING});
  }
  const most = greatest(edges.map(edge => edge.runs));
  for (const {from, to, runs} of edges) {
    const isChoice = from.successors.length > 1 && Number(runs) > 0;
    const text = isChoice ? `${count(runs)} (${share(runs, from.runs)})` : count(runs);
    const strength = Math.sqrt(Number(runs) / (most || 1));
    // Heavy edges are kept short and straight.
    const weight = 1 + Math.round(8 * strength);
    graph.setEdge(from.index, to, {runs, text, strength, weight, width: text.length * 6.4, height: 14, labelpos: 'c'});
  }
  dagre.layout(graph);
  return graph;
}

// Rounds each corner, from the middle of one leg to the middle of the next.
function smoothPath([first, ...rest]) {
  const last = rest.pop();
  const curves = rest.map((point, i) => {
    const next = rest[i + 1];
    const end = next ? {x: (point.x + next.x) / 2, y: (point.y + next.y) / 2} : last;
    return `Q${point.x},${point.y} ${end.x},${end.y}`;
  });
  return `M${first.x},${first.y}${curves.join('')}`;
}

function drawEdge(edge) {
  return svg(Number(edge.runs) > 0 ? 'g.edge' : 'g.edge.cold', {style: `--shade:${edge.strength}`},
    svg('path', {d: smoothPath(edge.points), 'stroke-width': 1 + 2.5 * edge.strength, 'marker-end': 'url(#arrow)'}),
    svg('text', {x: edge.x, y: edge.y + 4}, edge.text));
}

function drawNode(fn, {block, lines, x, y, width, height}, hottest) {
  const kind = (Number(block.runs) > 0 ? '' : '.cold') + (block.isLoopHeader ? '.header' : '');
  return svg(`a.node${kind}`, {href: blockLink(fn, block), style: shade(block.value, hottest)},
    svg('g', {transform: `translate(${x - width / 2},${y - height / 2})`},
      svg('rect', {width, height, rx: 6}),
      lines.map((line, i) =>
        svg(i === 0 ? 'text.title' : 'text', {x: PADDING, y: PADDING + 12 + i * ROW_HEIGHT}, line))));
}

function graphNote(code, {blocks, edgesLeftOut}) {
  const all = count(code.blocks.length);
  const weight = `${share(sum(blocks.map(block => block.value)), code.total)} of the ${code.metric.name}`;
  const part = blocks.length === code.blocks.length ? `All ${all} blocks.` :
    `The ${blocks.length} hottest of ${all} blocks, with ${weight}.`;
  const edges = edgesLeftOut > 0 ? ` The ${count(edgesLeftOut)} lightest edges between them are left out.` : '';
  return `${part}${edges} A thick border marks a loop header.`;
}

// A drag pans the canvas wherever it starts. A touch scrolls it without any help.
function panByDragging(canvas) {
  let press = null;
  let hasDragged = false;
  canvas.addEventListener('dragstart', event => event.preventDefault());
  canvas.addEventListener('pointerdown', event => {
    hasDragged = false;
    const isOnScrollbar = event.target === canvas &&
      (event.offsetX >= canvas.clientWidth || event.offsetY >= canvas.clientHeight);
    press = isOnScrollbar ? null : {event, left: canvas.scrollLeft, top: canvas.scrollTop};
  });
  canvas.addEventListener('pointermove', event => {
    if (!press || event.buttons !== 1 || event.pointerType !== 'mouse') return;
    const [dx, dy] = [event.clientX - press.event.clientX, event.clientY - press.event.clientY];
    hasDragged = hasDragged || Math.hypot(dx, dy) > DRAG_PIXELS;
    if (hasDragged) canvas.scrollTo(press.left - dx, press.top - dy);
  });
  canvas.addEventListener('click', event => {
    // A click from the keyboard has no detail.
    if (hasDragged && event.detail > 0) event.preventDefault();
  });
}

export function flowGraph(fn, code, state) {
  const part = shownPart(code);
  if (part.blocks.length === 0) return h('p.empty', {}, 'None of its blocks ran.');
  const graph = layOut(code, part);
  const {width, height} = graph.graph();
  const nodes = graph.nodes().map(id => graph.node(id));
  const start = heaviest(nodes, node => node.block.value);
  const arrow = svg('marker', {id: 'arrow', viewBox: '0 0 8 8', refX: 7, refY: 4, markerWidth: 10, markerHeight: 10,
    markerUnits: 'userSpaceOnUse', orient: 'auto'}, svg('path', {d: 'M0,0L8,4L0,8z'}));
  const picture = svg('svg.graph', {viewBox: `0 0 ${width} ${height}`, width}, arrow,
    graph.edges().map(id => drawEdge(graph.edge(id))),
    nodes.map(node => drawNode(fn, node, Number(start.block.value))));
  const canvas = h('.canvas', {tabindex: 0, 'aria-label': 'Control-flow graph', 'data-scroll': 'pan'}, picture);
  panByDragging(canvas);

  let scale = 1;
  const show = (wanted, x, y) => {
    scale = Math.min(Math.max(wanted, 0.05), 3);
    picture.setAttribute('width', width * scale);
    canvas.scrollTo(x * scale - canvas.clientWidth / 2, y * scale - canvas.clientHeight / 2);
  };
  const zoomTo = wanted => {
    const [x, y] = [canvas.scrollLeft + canvas.clientWidth / 2, canvas.scrollTop + canvas.clientHeight / 2];
    show(Number(wanted.toFixed(3)), x / scale, y / scale);
    remember({scale});
  };
  const fitted = () => Math.min(1, (canvas.clientWidth - 30) / width, (canvas.clientHeight - 30) / height);
  queueMicrotask(() => show(Number(state.scale) || Math.max(fitted(), 0.85), start.x, start.y));

  return h('.framed', {},
    h('.toolbar', {}, h('span.details.quiet', {}, graphNote(code, part)),
      button('−', 'Zoom out', () => zoomTo(scale / 1.3)),
      button('+', 'Zoom in', () => zoomTo(scale * 1.3)),
      button('Fit', 'Fit the window', () => zoomTo(fitted()))),
    canvas);
}
