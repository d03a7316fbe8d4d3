// Draws the view that the address bar names, and handles the header and the keys that work everywhere.

import {changesView, counterpart} from './changes.js';
import {h, hasModifier} from './dom.js';
import {flameView} from './flame.js';
import {functionView} from './function.js';
import {functionsView} from './functions.js';
import {CHANGES, currentState, linkTo, remember, runOf, RUNS, viewLink} from './state.js';
import {summaryView} from './summary.js';

const VIEWS = [
  CHANGES && {name: 'changes', title: 'Changes', draw: changesView, isSearchable: true},
  {name: 'summary', title: 'Summary', draw: summaryView},
  {name: 'functions', title: 'Functions', draw: functionsView, isSearchable: true},
  {name: 'flame', title: 'Flame graph', draw: flameView, isSearchable: true},
  {name: 'function', draw: functionView},
].filter(Boolean);

const mainElement = document.getElementById('view');
const searchBox = document.getElementById('search');

function viewOf(state) {
  return VIEWS.find(view => view.name === state.view) || VIEWS[0];
}

function sideLink(run, side, state) {
  if (side === run) return linkTo(state);
  const fn = run.functions[state.fn];
  const twin = fn && counterpart(run, fn);
  if (fn && !twin) return viewLink(side, 'changes', {q: fn.name});
  return viewLink(side, viewOf(state).name, {q: state.q, fn: twin && twin.index, tab: state.tab});
}

function drawHeader(run, state) {
  const view = viewOf(state);
  const link = (href, text, isCurrent) => h('a', {href, 'aria-current': isCurrent && 'page'}, text);
  document.getElementById('views').replaceChildren(...VIEWS.filter(other => other.title).map(other =>
    link(viewLink(run, other.name, {q: other.isSearchable ? state.q : null}), other.title, other === view)));
  const sides = RUNS.length > 1 && view.name !== 'changes' ? RUNS : [];
  document.getElementById('sides').replaceChildren(...sides.map(side =>
    link(sideLink(run, side, state), side.side === 0 ? 'Old' : 'New', side === run)));
  const title = run.commands[0] || run.file;
  document.getElementById('command').textContent = title;
  document.title = `${title} - tally`;
}

function draw() {
  const state = currentState();
  const run = runOf(state);
  drawHeader(run, state);
  if (searchBox.value !== (state.q || '')) searchBox.value = state.q || '';
  mainElement.replaceChildren(viewOf(state).draw(run, state));
  mainElement.scrollTop = 0;
}

function focusView() {
  (mainElement.querySelector('[data-focus]') || mainElement).focus();
}

function navigate() {
  draw();
  focusView();
}

function search() {
  const state = currentState();
  if (viewOf(state).isSearchable) remember({q: searchBox.value});
  else history.pushState(null, '', viewLink(runOf(state), 'functions', {q: searchBox.value}));
  draw();
}

function onSearchKey(event) {
  const first = mainElement.querySelector('td a');
  if (event.key === 'Enter' && first) first.click();
  else if (event.key === 'ArrowDown' && first) first.focus();
  else if (['Enter', 'ArrowDown', 'Escape'].includes(event.key)) focusView();
  else return;
  event.preventDefault();
}

function switchTheme() {
  const theme = document.documentElement.dataset;
  const isDark = theme.theme ? theme.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  theme.theme = isDark ? 'light' : 'dark';
}

function onPageKey(event) {
  if (event.target === searchBox || hasModifier(event)) return;
  const viewTab = document.getElementById('views').children[Number(event.key) - 1];
  if (event.key === '/') searchBox.focus();
  else if (event.key === 't') switchTheme();
  else if (viewTab) viewTab.click();
  else return;
  event.preventDefault();
}

searchBox.addEventListener('input', search);
searchBox.addEventListener('keydown', onSearchKey);
document.getElementById('theme').addEventListener('click', switchTheme);
document.addEventListener('keydown', onPageKey);
window.addEventListener('hashchange', navigate);
navigate();
