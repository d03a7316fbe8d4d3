// The calls of each thread in their order. The clock counts instructions, or with --time the processor's ticks.
// The link holds the stretch that is shown.

import {belongsTo, cached, embedded} from './data.js';
import {button, h, messagePage, notice} from './dom.js';
import {FRAME_HEIGHT, frameElement, functionColour, legend, MODULE_COLOURS, NO_COLOUR, watchFrames} from './frames.js';
import {onViewKey} from './keys.js';
import {functionLink, splitName} from './names.js';
import {count, counted, duration, greatest} from './numbers.js';
import {search} from './search.js';
import {go, update, viewLink} from './state.js';

const MIN_CALL_PIXELS = 5;
const TICK_PIXELS = 170;
const UNLISTED = {name: '[not listed]', brief: '[not listed]', isPlaceholder: true};

const timelineOf = cached(profile => {
  const timeline = embedded('timeline', profile.side);
  const tracks = timeline.tracks.map(track => ({
    ...track,
    calls: track.calls.map(([index, depth, start, length, paused]) => ({
      fn: profile.functions[index] || UNLISTED, depth, start: Number(start), end: Number(start) + Number(length),
      ran: BigInt(length) - BigInt(paused),
    })),
    pauses: track.pauses.map(([start, length]) =>
      ({start: Number(start), end: Number(start) + Number(length), ran: BigInt(length)})),
  }));
  return {...timeline, tracks, end: greatest(tracks.map(track => track.end))};
});

function tracksOf(run) {
  const {part} = run;
  const {tracks} = timelineOf(run.profile);
  if (part.kind === 'run' || part.kind === 'region') return tracks;
  // A track does not name its program, so a process finds its tracks through its threads.
  const threads = run.tables.thread.rows.map(({process, thread, kind}) => ({fields: {process, thread, kind}}));
  return tracks.filter(track => threads.some(thread => belongsTo(thread, track)));
}

// The calls or the pauses in the window. Neighbours that are too short to draw become one bar, which has their sum.
function barsOf(calls, {from, to}, isMatch = () => false) {
  const shortest = (to - from) * MIN_CALL_PIXELS / window.innerWidth;
  const bars = [];
  for (const call of calls.filter(({start, end}) => end > from && start < to)) {
    const last = bars[bars.length - 1];
    const isShort = call.end - call.start < shortest;
    if (isShort && last && last.isShort && last.depth === call.depth && call.start - last.end < shortest) {
      Object.assign(last, {end: call.end, calls: last.calls + 1, fn: last.fn === call.fn ? call.fn : null,
        ran: last.ran + call.ran, isMatch: last.isMatch || isMatch(call.fn)});
    } else {
      bars.push({...call, isShort, calls: 1, isMatch: isMatch(call.fn)});
    }
  }
  return bars;
}

const timeOf = (timeline, value) => duration(1e9 * Number(value) / timeline.instructionsPerSecond);
const momentOf = (timeline, value) => (timeline.isRealTime ? timeOf(timeline, value) : count(value));

function describeBar(timeline, bar) {
  const time = timeline.instructionsPerSecond > 0 ? ` (${timeOf(timeline, bar.ran)})` : '';
  const ran = timeline.isRealTime ? timeOf(timeline, bar.ran) : `${counted(bar.ran, 'instruction')}${time}`;
  const calls = bar.calls > 1 ? `${bar.bound}${count(bar.calls)} calls, ` : '';
  const figures = `${calls}${ran} · from ${momentOf(timeline, bar.start)}`;
  return [bar.fn ? functionLink(bar.fn) : h('span.name', {}, bar.title || 'Short calls'), h('span.quiet', {}, figures)];
}

function ruler(timeline, {from, to}) {
  const rough = Math.max((to - from) * TICK_PIXELS / window.innerWidth, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  const first = Math.ceil(from / step);
  const ticks = Array.from({length: Math.ceil(to / step) - first}, (_, i) => (first + i) * step);
  return h('.ruler', {}, ticks.map(at =>
    h('span', {style: `left:${100 * (at - from) / (to - from)}%`}, momentOf(timeline, at))));
}

function windowOf(state, end) {
  const length = Math.min(Math.max(Math.round(Number(state.to) - Number(state.from)) || end, 1), end);
  const from = Math.min(Math.max(Math.round(Number(state.from)) || 0, 0), end - length);
  return {from, to: from + length};
}

function drawTrack(track, shown, isMatch, zoomLink, items) {
  const {from, to} = shown;
  const shape = ({start, end}) => {
    const left = (Math.max(start, from) - from) / (to - from);
    return {left, width: (Math.min(end, to) - from) / (to - from) - left};
  };
  const bars = barsOf(track.calls, shown, isMatch);
  const elements = bars.map(bar => {
    // A sum may lack calls that the page left out.
    bar.bound = bar.calls > 1 && track.leftOut > 0 ? 'at least ' : '';
    const many = `${bar.bound}${count(bar.calls)} ${bar.fn ? `× ${splitName(bar.fn.brief).own}` : 'short calls'}`;
    const label = bar.calls > 1 ? {name: many, brief: many} : bar.fn;
    const colour = bar.fn ? functionColour(bar.fn) : NO_COLOUR;
    const element = frameElement((bar.isMatch ? '.match' : '') + (bar.isShort ? '.short' : ''),
      {...label, ...shape(bar), row: bar.depth, colour}, {href: zoomLink(bar)});
    items.set(element, bar);
    return element;
  });
  const pauses = barsOf(track.pauses, shown).map(pause => {
    const {left, width} = shape(pause);
    const paused = Number(pause.ran) / (pause.end - pause.start);
    return h('.pause', {style: `left:${100 * left}%;width:${100 * width}%;--paused:${paused}`});
  });
  const height = (greatest(bars.map(bar => bar.depth)) + 1) * FRAME_HEIGHT;
  return h('section.track', {},
    h('h2', {}, track.name, ' ', h('span.quiet', {}, `${track.kind} ${track.thread}`)),
    h('.flame', {style: `height:${height}px`}, elements, pauses));
}

function hint(timeline, tracks) {
  const leftOut = tracks.reduce((total, track) => total + Number(track.leftOut), 0);
  const startsAtZero = track => track.calls.length > 0 && track.calls[0].start === 0;
  return h('.hint', {}, timeline.isRealTime ? 'The clock is real time' : 'The clock counts instructions',
    !timeline.isRealTime && tracks.filter(startsAtZero).length > 1 ? ", from each thread's own start. " : '. ',
    tracks.some(track => track.pauses.length > 0) && 'A track did not run where it is faded. ',
    h('span.minor', {}, 'Click or Enter zooms, + and − too, [ and ] move, o opens the function, Esc zooms out. '),
    leftOut > 0 && `The page leaves out the ${count(leftOut)} shortest or deepest slices. `,
    timeline.tracksLeftOut > 0 && `It leaves out the ${count(timeline.tracksLeftOut)} quietest tracks. `,
    leftOut + timeline.tracksLeftOut > 0 && 'tally export --format perfetto has them.');
}

export function timelineView(run, state) {
  if (!run.profile.hasTimeline) return messagePage('No timeline', 'Record with --trace to get one.');
  const timeline = timelineOf(run.profile);
  const tracks = tracksOf(run);
  const shown = windowOf(state, Math.max(timeline.end, 1));
  const length = shown.to - shown.from;
  const zoomLink = ({start, end}) => viewLink('timeline', {q: state.q, from: start, to: end});
  const matching = new Set(state.q ? search(run.profile.functions, state.q).found : []);

  const items = new Map();
  const drawn = tracks.map(track => drawTrack(track, shown, fn => matching.has(fn), zoomLink, items));
  const canvas = h(`.canvas.timeline${state.q ? '.searching' : ''}`, {'data-scroll': 'pan'},
    ruler(timeline, shown), drawn);
  const entries = [...items];
  const [first] = entries.find(([, bar]) => bar.start === shown.from && bar.end === shown.to) || entries[0] || [];
  if (first) {
    first.tabIndex = 0;
    first.dataset.focus = '';
  }
  const resting = {title: 'Shown', start: shown.from, ran: length};
  const {details, onKey} = watchFrames(canvas, items,
    {resting, describe: bar => describeBar(timeline, bar), functionOf: bar => bar.fn});

  const move = (left, right) => () => update(windowOf(
    {from: Math.floor(shown.from + left * length), to: Math.ceil(shown.to + right * length)}, timeline.end));
  const steps = [
    ['[', '‹', 'Earlier', move(-0.5, -0.5)], [']', '›', 'Later', move(0.5, 0.5)],
    ['-', '−', 'Zoom out', move(-0.5, 0.5)], ['+', '+', 'Zoom in', move(0.25, -0.25)],
  ];
  onViewKey(event => {
    const step = steps.find(([key]) => key === event.key);
    if (step) step[3]();
    return event.key === 'Escape' ? go(zoomLink({})) : onKey(event);
  });
  return h('.workspace', {},
    h('.toolbar', {}, details, legend(MODULE_COLOURS), steps.map(([, ...rest]) => button(...rest)),
      length < timeline.end && h('a.button', {href: zoomLink({})}, 'Reset zoom')),
    run.part.kind === 'region' && notice('This is the whole run, because a trace does not record regions.'),
    !timeline.isRealTime && run.metric.name !== 'instructions' &&
      notice(`A trace records no ${run.metric.name}, so this shows instructions.`),
    canvas,
    hint(timeline, tracks));
}
