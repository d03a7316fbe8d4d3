// One function: its code, its graph, its callers and callees, and its facts.

import {changeOf} from './changes.js';
import {codePanes, readCode} from './code.js';
import {card, factList, h, notes} from './dom.js';
import {flowGraph} from './graph.js';
import {count, difference, growth, markedCount, share, signed, toneOf} from './numbers.js';
import {viewLink} from './state.js';
import {countColumn, functionColumn, shareColumn, table} from './table.js';

const TABS = [
  ['code', 'Code'], ['graph', 'Control flow'], ['calls', 'Callers and callees'], ['facts', 'Frame and statistics'],
];

// An arc is [caller, callee, calls, inclusive, is exact]; `end` says which of the first two is listed.
function arcTable(run, fn, end) {
  const columns = [functionColumn(run, arc => run.functions[arc[end]]), countColumn('Calls', arc => arc[2])];
  if (run.hasStacks) {
    columns.push(countColumn('Inclusive', arc => arc[3], arc => arc[4]), shareColumn(arc => arc[3], fn.inclusive));
  }
  const arcs = run.arcs.filter(arc => arc[1 - end] === fn.index);
  return table(columns, arcs, {order: run.hasStacks ? 'Inclusive' : 'Calls'});
}

function callsTab(run, fn) {
  return h('.columns', {}, card('Callers', arcTable(run, fn, 0)), card('Callees', arcTable(run, fn, 1)));
}

function missingCode(run, fn) {
  const command = `tally annotate --module ${fn.module.name} --function ${fn.address}`;
  return card('The page does not hold the code of this function',
    notes([...run.leftOut.slice(0, 2), ...run.advice]), h('pre', {}, command));
}

function functionTab(run, fn, state) {
  if (state.tab === 'calls') return callsTab(run, fn);
  const code = readCode(run, fn);
  if (!code) return h('.stack', {}, missingCode(run, fn), callsTab(run, fn));
  if (code.text) return card('Blocks of LLVM IR', h('pre', {}, code.text.join('\n')));
  if (state.tab === 'facts') return card('Frame and statistics', factList(code.facts));
  return state.tab === 'graph' ? flowGraph(run, fn, code) : codePanes(run, fn, code, state);
}

function figure(value, label, tone = 'plain') {
  return h('.figure', {}, h(`b.${tone}`, {}, value), h('span.quiet', {}, label));
}

function changeFigure(run, fn) {
  const change = changeOf(run, fn);
  if (!change) return null;
  const sides = [change.before[0], change.after[0]];
  return figure(signed(difference(...sides)), `old to new, ${growth(...sides)}`, toneOf(difference(...sides)));
}

export function functionView(run, state) {
  const fn = run.functions[state.fn];
  if (!fn) return h('.page', {}, card('No such function', h('p.empty', {}, 'This link belongs to another page.')));
  const tabs = TABS.map(([tab, title]) => h('a', {
    href: viewLink(run, 'function', {fn: fn.index, tab}),
    'aria-current': tab === (state.tab || 'code') && 'page',
    'data-focus': tab === state.tab,
  }, title));
  return h('.workspace', {},
    h('.heading', {},
      h('.identity', {}, h('h1', {title: fn.name}, fn.name),
        h('span.quiet', {title: fn.module.path}, `${fn.module.name} at ${fn.address}`),
        !fn.module.isExact && h('a.badge', {href: viewLink(run, 'summary')}, 'module not exact')),
      changeFigure(run, fn),
      figure(count(fn.self), `${run.metric}, ${share(fn.self, run.total)}`),
      run.hasStacks && figure(markedCount(fn.inclusive, fn.isExact), `inclusive, ${share(fn.inclusive, run.total)}`),
      figure(count(fn.calls), fn.calls === 1 ? 'call' : 'calls')),
    h('nav.tabs', {'aria-label': 'Views of the function'}, tabs),
    h('.content', {}, functionTab(run, fn, state)));
}
