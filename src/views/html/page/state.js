// The embedded data, and the address bar, which holds all that is needed to show a view again.

import {baseName, h} from './dom.js';

export function embedded(id) {
  const element = document.getElementById(id);
  return element && JSON.parse(element.textContent);
}

function readRun(side) {
  const run = embedded(`run-${side}`);
  if (!run) return null;
  const modules = run.modules.map(([path, total, isExact, isProgram]) =>
    ({path, name: baseName(path), total, isExact, isProgram}));
  const functions = run.functions.map(([name, module, address, calls, self, inclusive, isExact], index) =>
    ({index, name, module: modules[module], address, calls, self, inclusive, isExact}));
  const metricTitle = run.metric === 'instructions' ? 'Instructions' : run.metric;
  return {...run, side, modules, functions, metricTitle};
}

export const RUNS = [readRun(0), readRun(1)].filter(Boolean);
export const CHANGES = embedded('changes');

export function currentState() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function runOf(state) {
  return RUNS[state.side === 'old' ? 0 : RUNS.length - 1];
}

export function linkTo(state) {
  const entries = Object.entries(state).filter(([, value]) => value !== null && value !== undefined && value !== '');
  return `#${new URLSearchParams(entries)}`;
}

// A link within the same profile.
export function viewLink(run, view, rest = {}) {
  return linkTo({view, side: run.side < RUNS.length - 1 ? 'old' : null, ...rest});
}

// Notes a small change in the address bar, without a step in the history.
export function remember(changes) {
  history.replaceState(null, '', linkTo({...currentState(), ...changes}));
}

export function functionLink(run, fn, text = fn.name) {
  return h('a.name', {href: viewLink(run, 'function', {fn: fn.index}), title: fn.name}, text);
}

// Every word must occur, in any case.
export function matcher(query = '') {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return text => {
    const lower = text.toLowerCase();
    return words.every(word => lower.includes(word));
  };
}
