// Source beside assembly. Choosing a line on one side marks what belongs to it on the other.

import {assemblyBlocks} from './assembly.js';
import {arrowKeys, h} from './dom.js';
import {chainOf} from './listing.js';
import {amountText, count, greatest, heaviest, sum} from './numbers.js';
import {costliestLine, sourceFiles} from './source.js';
import {remember} from './state.js';

function centre(element) {
  if (!element) return;
  const pane = element.closest('.scroller');
  const [inner, outer] = [element.getBoundingClientRect(), pane.getBoundingClientRect()];
  const isInSight = inner.top > outer.top + 40 && inner.top < outer.bottom - 40;
  if (!isInSight) pane.scrollTop += inner.top - outer.top - outer.height / 3;
}

function markOnly(pane, elements) {
  for (const element of pane.querySelectorAll('.selected')) element.classList.remove('selected');
  for (const element of elements) element.classList.add('selected');
}

function onChoice(pane, selector, choose) {
  const handle = event => {
    const item = event.target.closest(selector);
    if (item && !event.target.closest('a')) choose(item);
  };
  pane.addEventListener('click', handle);
  pane.addEventListener('focusin', handle);
  return arrowKeys(pane, selector);
}

// The hottest of the wanted rows, in the block where they weigh most together.
function hottestRow(code, isWanted) {
  const groups = code.blocks.map(block => block.rows.filter(isWanted)).filter(rows => rows.length > 0);
  const rows = heaviest(groups, group => sum(group.map(row => row.value))) || [];
  return heaviest(rows, row => row.value);
}

function elementsBy(pane, selector, key) {
  return new Map([...pane.querySelectorAll(selector)].map(element => [element.dataset[key], element]));
}

export function codePanes(run, fn, code, state) {
  const scroller = (name, label, children) =>
    h(`.scroller.${name}`, {'aria-label': label, 'data-scroll': name}, children);
  const source = scroller('source', 'Source', sourceFiles(run.profile, code));
  const assembly = scroller('assembly', 'Assembly', assemblyBlocks(fn, code));
  const lineElements = elementsBy(source, '.code', 'line');
  const rowElements = elementsBy(assembly, '.row', 'at');

  const markRow = address => {
    const {place} = code.rows.find(row => row.address === address);
    const lines = chainOf(place).map(({id}) => lineElements.get(id)).filter(Boolean);
    markOnly(assembly, [rowElements.get(address)]);
    markOnly(source, lines);
    centre(lines[lines.length - 1]);
  };
  const markLine = id => {
    const belongs = row => rowElements.has(row.address) && chainOf(row.place).some(place => place.id === id);
    markOnly(source, [lineElements.get(id)]);
    markOnly(assembly, code.rows.filter(belongs).map(row => rowElements.get(row.address)));
    centre(rowElements.get((hottestRow(code, belongs) || {}).address));
  };
  onChoice(source, '.code', ({dataset: {line}}) => {
    markLine(line);
    remember({line, at: null});
  });
  onChoice(assembly, '.row, .target', ({dataset: {at}}) => {
    markRow(at);
    remember({line: null, at});
  });
  assembly.addEventListener('keydown', event => {
    const link = event.key === 'Enter' && event.target.matches('.row, .target') && event.target.querySelector('a');
    if (link) link.click();
  });

  const chosen = lineElements.get(state.line) || rowElements.get(state.at);
  if (chosen) {
    chosen.tabIndex = -1;
    chosen.dataset.focus = '';
  }
  // Scrolling needs the panes to be on the page.
  queueMicrotask(() => {
    const first = chosen || rowElements.get((hottestRow(code, () => true) || {}).address);
    if (!first) return;
    if (first.dataset.line) markLine(first.dataset.line);
    else markRow(first.dataset.at);
    centre(first);
  });

  const pane = (title, unit, body) => h('section.pane', {}, h('h2', {}, title, h('span.quiet', {}, unit)), body);
  const hasSource = code.files.length > 0;
  const unit = code.metric.name === 'instructions' ? 'times run' : code.metric.name;
  const digits = greatest([5, amountText(code.total, code.metric).length]);
  const costliest = costliestLine(code);
  const withCalls = costliest > 0 &&
    `, and ${code.callMetric === code.metric ? '' : `${code.callMetric.name} `}with its calls`;
  return h('.panes', {style: `--digits:${digits};--call-digits:${count(costliest).length + 1}`},
    hasSource && pane('Source', [`${code.metric.name} of each line`, withCalls], source),
    pane('Assembly', `${unit}${hasSource ? '' : '; for source, build with -g or install the debug info'}`, assembly));
}
