// The bar above every view: the tabs, the choice of profile, metric and part, the search box and the theme.

import {twinOf} from './changes.js';
import {PROFILES, WHOLE_RUN} from './data.js';
import {h, linkRow} from './dom.js';
import {currentState, go, linkTo, noScroll, returnLink, update, viewLink} from './state.js';
import {viewOf, VIEWS} from './views.js';

const PART_GROUPS = [['region', 'Regions'], ['process', 'Processes'], ['thread', 'Threads']];

export const searchBox = document.getElementById('search');
export const metricPicker = document.getElementById('metric');
export const partPicker = document.getElementById('part');

function sideLink(profile, other, state) {
  if (other === profile) return linkTo(state);
  const side = other.side === 0 ? 'old' : null;
  const fn = viewOf(state).name === 'function' && profile.functions[state.fn];
  const twin = fn ? twinOf(profile, fn.index) : null;
  if (twin === undefined) return viewLink('functions', {side, q: fn.name});
  return viewLink(viewOf(state).name, {side, q: state.q, form: state.form, fn: twin, tab: state.tab});
}

// The options stay as they are while the profile does, or an open list would close at each arrow key.
function fillPickers(profile) {
  if (metricPicker.dataset.side === `${profile.side}`) return;
  metricPicker.dataset.side = profile.side;
  const option = (value, text) => h('option', {value}, text);
  metricPicker.replaceChildren(...profile.metrics.map(({name}) => option(name, name)));
  const groups = PART_GROUPS.map(([kind, label]) => h('optgroup', {label},
    profile.parts.filter(part => part.kind === kind).map(part => option(part.key, part.label))));
  partPicker.replaceChildren(option(WHOLE_RUN.key, WHOLE_RUN.label), ...groups.filter(group => group.firstChild));
}

export function drawHeader(profile, state) {
  const view = viewOf(state);
  // A search goes along to the next view that has one.
  const tabs = VIEWS.filter(other => other.title).map(other =>
    [other.title, returnLink(other.name, other.isSearchable && view.isSearchable ? {q: state.q} : {}), other === view]);
  const sides = (PROFILES.length > 1 && view.name !== 'changes' ? PROFILES : []).map(other =>
    [other.side === 0 ? 'Old' : 'New', sideLink(profile, other, state), other === profile]);
  document.getElementById('views').replaceChildren(linkRow('', 'Views', tabs));
  document.getElementById('sides').replaceChildren(...sides.length > 0 ? [linkRow('.switch', 'Profile', sides)] : []);
  document.querySelector('.brand').href = viewLink(VIEWS[0].name);

  fillPickers(profile);
  metricPicker.value = state.metric || profile.firstMetric;
  partPicker.value = state.part || WHOLE_RUN.key;
  partPicker.hidden = profile.parts.length === 0 && !state.part;
  partPicker.classList.toggle('chosen', Boolean(state.part));
  if (searchBox.value !== (state.q || '')) searchBox.value = state.q || '';

  const title = profile.commands[0] || profile.file;
  document.getElementById('command').textContent = title;
  document.title = `${title} - tally`;
  if (['light', 'dark'].includes(state.theme)) document.documentElement.dataset.theme = state.theme;
}

export function switchTheme() {
  const {theme} = currentState();
  const isDark = theme ? theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  update({theme: isDark ? 'light' : 'dark'});
}

function onSearch() {
  if (viewOf(currentState()).isSearchable) update({...noScroll(), q: searchBox.value, rows: null});
  else go(viewLink('functions', {q: searchBox.value}));
}

function choose(fields) {
  go(linkTo({...currentState(), ...noScroll(), ...fields}));
}

searchBox.addEventListener('input', onSearch);
metricPicker.addEventListener('change', () => choose({metric: metricPicker.value}));
partPicker.addEventListener('change', () => choose({part: partPicker.value}));
document.getElementById('theme').addEventListener('click', switchTheme);
