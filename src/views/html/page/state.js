// The address bar holds all that is needed to show a view again, as in #view=flame&metric=cpu_ns&zoom=4.17.
//
// A link starts a step in the history. A small change within a view, such as a scroll or a chosen line, only replaces
// the address. Browsers limit how often a page may do that, so the state lives here and is written out a little later.

import {hasModifier} from './dom.js';

// These stay as they are from one view to the next.
const SHARED = ['side', 'metric', 'part', 'theme'];
const WRITE_DELAY_MS = 150;

let state = {};
let timer = null;
let redraw = () => {};
const lastStates = new Map();

export function currentState() {
  return state;
}

function withoutBlanks(fields) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => ![null, undefined, ''].includes(value)));
}

export function linkTo(fields) {
  return `#${new URLSearchParams(withoutBlanks(fields))}`.replace(/%2C/g, ',');
}

function sharedFields() {
  return Object.fromEntries(SHARED.map(name => [name, state[name]]));
}

export function viewLink(view, fields = {}) {
  return linkTo({view, ...sharedFields(), ...fields});
}

function placeOf({view, fn, tab, side}) {
  return view === 'function' ? `${view} ${side} ${fn} ${tab}` : view;
}

// A link to a view as the user last left it, with its zoom, order and search.
export function returnLink(view, fields = {}) {
  const place = placeOf({view, side: state.side, ...fields});
  const last = place === placeOf(state) ? {} : lastStates.get(place);
  return linkTo({view, ...last, ...sharedFields(), ...fields});
}

function scrollPositions() {
  return Object.fromEntries([...document.querySelectorAll('[data-scroll]')].map(element => {
    const position = [element.scrollLeft, element.scrollTop].map(Math.round).join();
    return [element.dataset.scroll, position === '0,0' ? null : position];
  }));
}

// Fields that put every scrollbar back at its start.
export function noScroll() {
  return Object.fromEntries(Object.keys(scrollPositions()).map(name => [name, null]));
}

export function restoreScroll() {
  for (const element of document.querySelectorAll('[data-scroll]')) {
    const position = state[element.dataset.scroll];
    if (position) element.scrollTo(...[...position.split(','), 0].slice(0, 2).map(Number));
  }
}

// The body names the address that it shows. If that is no longer the browser's, the next view is about to be drawn.
function write(historyState = history.state) {
  clearTimeout(timer);
  timer = null;
  if (document.body.dataset.link !== location.hash) return;
  state = withoutBlanks({...state, ...scrollPositions()});
  history.replaceState(historyState, '', linkTo(state));
  document.body.dataset.link = location.hash;
}

export function remember(changes = {}) {
  state = withoutBlanks({...state, ...changes});
  if (timer === null) timer = setTimeout(write, WRITE_DELAY_MS);
}

// As remember(), and draws the view again.
export function update(changes) {
  remember({...scrollPositions(), ...changes});
  redraw();
}

function read() {
  clearTimeout(timer);
  timer = null;
  lastStates.set(placeOf(state), state);
  // Older steps of the history do not know of a theme that was chosen since.
  const theme = state.theme;
  state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (theme && theme !== state.theme) remember({theme});
  document.body.dataset.link = location.hash;
  redraw();
}

// The view is drawn at once, so that the next key already goes to it. Back returns the focus to the link with `href`.
export function go(href) {
  write({leftBy: href});
  history.pushState(null, '', href);
  read();
}

export function followAddress(draw) {
  redraw = draw;
  window.addEventListener('hashchange', read);
  document.addEventListener('scroll', () => remember(), true);
  document.addEventListener('click', event => {
    const link = event.target.closest('a');
    if (!link || event.defaultPrevented || hasModifier(event) || event.shiftKey) return;
    event.preventDefault();
    go(link.getAttribute('href'));
  });
  read();
}
