// What the flame graph and the timeline share: bars that stand for frames, and a line that describes one of them.

import {cached} from './data.js';
import {h} from './dom.js';
import {nameWithin} from './names.js';
import {go, viewLink} from './state.js';

export const FRAME_HEIGHT = 21;
const MIN_LABEL_PIXELS = 28;
const LETTER_PIXELS = 7;

export const NO_COLOUR = '--hue:0;--vivid:0;--weight:0';

// Programs are warm and libraries cool. The name picks the shade, so that neighbours differ.
export const functionColour = cached(fn => {
  if (fn.isPlaceholder) return NO_COLOUR;
  let hash = 0;
  for (const letter of fn.name.slice(0, 40)) hash = (hash * 31 + letter.codePointAt(0)) % 1009;
  const [hue, vivid] = fn.module.isProgram ? [14 + hash % 32, 1] : [172 + hash % 40, 0.55];
  return `--hue:${hue};--vivid:${vivid};--weight:${0.5 + hash % 7 / 20}`;
});

export const MODULE_COLOURS =
  [['--hue:28;--vivid:1;--weight:.6', 'programs'], ['--hue:190;--vivid:.55;--weight:.6', 'libraries']];

export function legend(entries) {
  return h('.legend', {}, entries.map(([style, text]) => h('span', {}, h('i.swatch', {style}), text)));
}

// `left` and `width` are shares of the canvas.
export function frameElement(classes, {left, width, row, colour, name, brief}, attributes) {
  const pixels = width * window.innerWidth;
  const style = `left:${100 * left}%;width:${100 * width}%;top:${row * FRAME_HEIGHT}px;${colour}`;
  return h(`a.frame${classes}`, {style, title: name, tabindex: -1, ...attributes},
    pixels >= MIN_LABEL_PIXELS && nameWithin(brief, pixels / LETTER_PIXELS - 1));
}

// The frame above, below or beside, by where the frames are drawn.
function neighbour(elements, from, key) {
  const box = from.getBoundingClientRect();
  const [dx, dy] = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}[key];
  let [best, least] = [null, Infinity];
  for (const element of elements) {
    const {left, right, top} = element.getBoundingClientRect();
    const gap = Math.max(left - box.left - 1, box.left + 1 - right, 0);
    const fits = dy === 0 ? top === box.top && (left - box.left) * dx > 0 : (top - box.top) * dy > 0;
    // A frame that lies in line with this one wins over any that does not.
    const distance = dy === 0 ? Math.abs(left - box.left) : Math.abs(top - box.top) + gap * 1000;
    if (fits && distance < least) [best, least] = [element, distance];
  }
  return best;
}

// `items` maps each frame's element to what it stands for. The returned `details` describe the item that the pointer or
// the focus was last on, and the key `o` opens that one's function.
export function watchFrames(canvas, items, {resting, describe, functionOf}) {
  const details = h('.details', {'aria-live': 'polite'}, describe(resting));
  let shown = resting;
  // Replacing a link while it is being clicked would lose the click.
  const show = item => {
    if (item && item !== shown) details.replaceChildren(...describe(item));
    shown = item || shown;
  };
  canvas.addEventListener('mousemove', event => show(items.get(event.target)));
  canvas.addEventListener('focusin', event => show(items.get(event.target)));
  canvas.addEventListener('mouseleave', () => show(items.get(document.activeElement) || resting));
  const onKey = ({key, target}) => {
    const fn = functionOf(shown);
    if (key === 'o' && fn && !fn.isPlaceholder) go(viewLink('function', {fn: fn.index}));
    const moves = key.startsWith('Arrow') && items.has(target);
    if (moves) (neighbour(items.keys(), target, key) || target).focus();
    return moves;
  };
  return {details, onKey};
}
