// Keys that a view adds to those of the whole page. They work wherever the focus is, except in a field.

let handler = null;

// The handler lasts until the next view is drawn. It returns true to keep the browser from acting on the key too.
export function onViewKey(next) {
  handler = next;
}

export function passToView(event) {
  return Boolean(handler && handler(event));
}
