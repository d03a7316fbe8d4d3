// Source beside assembly. Choosing a line on one side marks what belongs to it on the other.

import {assemblyPane} from './assembly.js';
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

export function codePanes(run, fn, code, state) {
  const source = h('.scroller.source', {'aria-label': 'Source', 'data-scroll': 'source'},
    sourceFiles(run.profile, code));
  const lineElements = new Map([...source.querySelectorAll('.code')].map(element => [element.dataset.line, element]));
  const assembly = assemblyPane(fn, code);
  const rows = code.blocks.flatMap(block => block.rows);
  const rowAt = address => rows.find(row => row.address === address);

  const markRow = row => {
    const chain = chainOf(row.place).filter(({id}) => lineElements.has(id));
    assembly.select([row]);
    markOnly(source, chain.map(({id}) => lineElements.get(id)));
    // On the page of an inlined function, its line matters more than that of the function which holds the code.
    const own = chain.find(({inlined}) => inlined && inlined.replace(/<.*>$/, '') === state.inlined) || chain.pop();
    centre(own && lineElements.get(own.id));
  };
  const markLine = id => {
    const belongs = row => chainOf(row.place).some(place => place.id === id);
    const hottest = hottestRow(code, belongs);
    markOnly(source, [lineElements.get(id)]);
    assembly.select(rows.filter(belongs));
    if (hottest) centre(assembly.elementOf(hottest));
  };
  onChoice(source, '.code', ({dataset: {line}}) => {
    markLine(line);
    remember({line, at: null});
  });
  onChoice(assembly.pane, '.row, .target', ({dataset: {at}}) => {
    markRow(rowAt(at));
    remember({line: null, at});
  });
  assembly.pane.addEventListener('keydown', event => {
    const link = event.key === 'Enter' && event.target.matches('.row, .target') && event.target.querySelector('a');
    if (link) link.click();
  });

  const firstRow = rowAt(state.at) || hottestRow(code, () => true);
  const first = lineElements.get(state.line) || (firstRow && assembly.elementOf(firstRow));
  if (first && (state.line || state.at)) {
    first.tabIndex = -1;
    first.dataset.focus = '';
  }
  // Scrolling needs the panes to be on the page.
  queueMicrotask(() => {
    if (lineElements.has(state.line)) markLine(state.line);
    else if (firstRow) markRow(firstRow);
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
    pane('Assembly', `${unit}${hasSource ? '' : '; for source, build with -g or install the debug info'}`,
      assembly.pane));
}
