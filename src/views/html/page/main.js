// Draws the view that the address bar names, keeps the focus in a useful place, and handles the keys of the whole page.

import {PROFILES, runOf, WHOLE_RUN} from './data.js';
import {hasModifier, messagePage} from './dom.js';
import {drawHeader, metricPicker, partPicker, searchBox, switchTheme} from './header.js';
import {onViewKey, passToView} from './keys.js';
import {currentState, followAddress, restoreScroll, update} from './state.js';
import {viewOf} from './views.js';

const RESIZE_DELAY_MS = 200;

const mainElement = document.getElementById('view');

function drawView(profile, state) {
  const part = [WHOLE_RUN, ...profile.parts].find(candidate => candidate.key === (state.part || ''));
  const run = part && runOf(profile, part, state.metric || profile.firstMetric);
  if (run) return viewOf(state).draw(run, state);
  const lacking = part ? state.metric : state.part.replace(':', ' ');
  return messagePage('Nothing to show', `${profile.file} has no ${lacking}.`);
}

function firstMatch(root, attribute, value) {
  return value && [...root.querySelectorAll(`[${attribute}]`)].find(item => item.getAttribute(attribute) === value);
}

// A control that was drawn again has the same key. Failing that, the focus goes to where the view's work starts.
function placeFocus(before) {
  if (before.isConnected && before.matches('input, select, #theme')) return;
  const isViewTab = Boolean(before.closest('[aria-label="Views"]'));
  const target = firstMatch(mainElement, 'href', history.state && history.state.leftBy) ||
    (!isViewTab && firstMatch(document, 'data-key', before.dataset.key)) ||
    mainElement.querySelector('[data-focus]') ||
    (before !== document.body && mainElement.querySelector('.tabs [aria-current], td a, dd a')) || mainElement;
  target.focus({preventScroll: true});
}

function draw() {
  const state = currentState();
  const profile = PROFILES[state.side === 'old' ? 0 : PROFILES.length - 1];
  const focused = document.activeElement || document.body;
  onViewKey(null);
  drawHeader(profile, state);
  mainElement.replaceChildren(drawView(profile, state));
  mainElement.scrollTo(0, 0);
  // A view scrolls to its hottest place in a task that it has queued. A position in the link must win over that.
  queueMicrotask(() => {
    restoreScroll();
    placeFocus(focused);
  });
}

function onSearchKey(event) {
  const first = mainElement.querySelector('[data-first], td a');
  if (!['Enter', 'ArrowDown', 'Escape'].includes(event.key)) return;
  event.preventDefault();
  ((event.key !== 'Escape' && first) || mainElement.querySelector('[data-focus]') || mainElement).focus();
  if (event.key === 'Enter' && first) first.click();
}

function onPageKey(event) {
  if (event.target.matches('input, select') || hasModifier(event)) return;
  const viewTab = /^[1-9]$/.test(event.key) && document.querySelectorAll('#views a')[event.key - 1];
  const field = {'/': searchBox, m: metricPicker, p: partPicker}[event.key];
  if (field === searchBox) searchBox.select();
  if (field) field.focus();
  else if (event.key === 't') switchTheme();
  else if (viewTab) viewTab.click();
  else if (!passToView(event)) return;
  event.preventDefault();
}

// Which frames are wide enough to draw depends on the window.
let resizeTimer = null;
function onResize() {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(() => mainElement.querySelector('.flame') && update({}), RESIZE_DELAY_MS);
}

searchBox.addEventListener('keydown', onSearchKey);
document.addEventListener('keydown', onPageKey);
window.addEventListener('resize', onResize);
followAddress(draw);
