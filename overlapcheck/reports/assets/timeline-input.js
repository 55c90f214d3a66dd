// Binds a timeline's toolbar, keys, mouse and touch to its moves. Plotly only draws: it sees no event.

const DRAG_PX = 5;
const FINGER_PX = 10;

function listenToControls(view) {
  const [trace] = view.traces;
  const actions = {
    previous: () => view.openStep(view.stepIndex(trace) - 1), next: () => view.openStep(view.stepIndex(trace) + 1),
    step: () => view.fitStep(), slowest: () => view.openStep(trace.slowest),
    in: () => view.zoom(0.5), out: () => view.zoom(2), all: () => view.fitAll(),
    engines: () => view.rearrange(false), streams: () => view.rearrange(true),
  };
  for (const [name, action] of Object.entries(actions)) view.find(`[data-action=${name}]`).addEventListener("click", action);
  for (const box of selectAll("[type=checkbox]", view.figure)) box.addEventListener("change", () => view.rearrange());
  const field = view.find("[type=search]");
  field.addEventListener("input", () => view.search.byName(field.value));
  field.addEventListener("keydown", (event) => event.key === "Enter" && view.search.next(event.shiftKey ? -1 : 1));
}

// Disables each control that would do nothing in the current view, and says why.
function updateControls(view) {
  const { traces, layout } = view;
  const [index, last] = [view.stepIndex(traces[0]), traces[0].steps.length - 1];
  const oneStep = !last && "the window has one step";
  const none = (table) => traces.every((trace) => !trace[table].length);
  const reasons = {
    "[data-action=previous]": oneStep || (index === 0 && "this is the first step"),
    "[data-action=next]": oneStep || (index === last && "this is the last step"),
    "[data-action=slowest]": oneStep || (index === traces[0].slowest && view.shows([0, view.longestStep()]) && "it is in view"),
    "[data-action=in]": view.width() <= 1.001 * NARROWEST_NS && "this is the closest view",
    "[data-action=out]": view.width() >= 0.999 * view.widest() && "this is the widest view",
    "[data-action=all]": view.shows(view.everything()) && "everything is in view",
    "[name=idle]": view.byStream ? "shown by engine only" : none("idle") && !traces.some((trace) => trace.detail) && "no engine waited",
    "[name=edges]": none("edges") ? "none" : !layout.panels.some((panel) => view.edgesInView(panel).length) && "none in view",
    "[name=critical]": none("path") && "none",
  };
  for (const [selector, reason] of Object.entries(reasons)) {
    const control = view.find(selector);
    if (reason && control === document.activeElement) view.focus(); // a disabled control would swallow the keys
    control.disabled = Boolean(reason);
    const label = control.closest("label");
    if (label) label.querySelector("small").textContent = reason ? `(${reason})` : "";
    else control.title = [control.getAttribute("aria-label") ?? control.textContent, reason].filter(Boolean).join(": ");
  }
}

// The keys work wherever the focus is in the figure, but for those that the focused control needs.
function listenToKeys(view) {
  const [closer, further] = [() => view.zoom(0.6), () => view.zoom(1 / 0.6)];
  const actions = {
    arrowleft: () => view.moveSelection(-1, 0), arrowright: () => view.moveSelection(1, 0),
    arrowup: () => view.moveSelection(0, -1), arrowdown: () => view.moveSelection(0, 1),
    w: closer, "+": closer, "=": closer, s: further, "-": further,
    a: () => view.pan(-0.2), d: () => view.pan(0.2), 0: () => view.fitStep(),
    enter: () => view.reveal(view.selected, true), escape: () => view.select(null),
    "/": () => view.find("[type=search]").focus(),
  };
  view.figure.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    const taken = event.target.matches(event.key === "Enter" ? "button, input" : "[type=search]");
    if (!action || taken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

// A mouse drags to zoom, or with Shift to pan. One finger pans sideways and two pinch. The browser keeps vertical swipes.
class Gestures {
  pressed = new Map(); // by pointer: where it went down, and where it last was
  dragging = false;
  byFinger = false;

  constructor(view) {
    this.view = view;
    this.stage = view.find(".stage");
    this.tooltip = view.find(".tooltip");
    this.band = view.find(".band");
  }

  listen() {
    const on = (type, handle) => this.stage.addEventListener(type, handle, { passive: false });
    on("pointerdown", (event) => this.press(event));
    on("pointermove", (event) => (this.pressed.has(event.pointerId) ? this.drag(event) : this.hover(event)));
    on("pointerup", (event) => this.release(event));
    on("pointercancel", (event) => this.release(event));
    on("pointerleave", () => (this.tooltip.hidden = true));
    on("click", (event) => this.dragging || this.click(event));
    on("dblclick", () => this.view.fitStep());
    on("wheel", (event) => this.wheel(event));
  }

  press(event) {
    if (event.button !== 0) return;
    if (!this.pressed.size) this.dragging = false;
    this.byFinger = event.pointerType === "touch";
    this.pressed.set(event.pointerId, { down: event, lastX: event.clientX });
    this.stage.setPointerCapture(event.pointerId);
    this.tooltip.hidden = true;
    this.view.focus();
  }

  drag(event) {
    const pointer = this.pressed.get(event.pointerId);
    const { down, lastX } = pointer;
    this.dragging ||= Math.abs(event.clientX - down.clientX) > (this.byFinger ? FINGER_PX : DRAG_PX);
    if (!this.dragging) return;
    pointer.lastX = event.clientX;
    const other = [...this.pressed.values()].find((each) => each !== pointer);
    if (other) {
      const [before, now] = [lastX, event.clientX].map((x) => Math.max(Math.abs(x - other.lastX), FINGER_PX));
      this.view.zoom(before / now, this.view.pointed({ clientX: other.lastX, clientY: 0 }).time);
    } else if (this.byFinger || down.shiftKey) {
      this.view.pan((lastX - event.clientX) / this.view.plotWidth);
    } else {
      const left = Math.min(down.clientX, event.clientX) - this.stage.getBoundingClientRect().left;
      Object.assign(this.band.style, { left: `${left}px`, width: `${Math.abs(event.clientX - down.clientX)}px` });
      this.band.hidden = false;
    }
  }

  release(event) {
    const pointer = this.pressed.get(event.pointerId);
    if (pointer && !this.band.hidden && event.type === "pointerup" && Math.abs(event.clientX - pointer.down.clientX) > DRAG_PX) {
      const times = [pointer.down, event].map((end) => this.view.pointed(end).time);
      this.view.roam(Math.min(...times), Math.max(...times));
    }
    this.pressed.delete(event.pointerId);
    this.band.hidden = true;
  }

  click(event) {
    const { item, row } = this.view.pointed(event, this.byFinger ? FINGER_PX : undefined);
    this.view.select(item, row?.panel);
    if (item) this.view.uncover(row);
  }

  hover(event) {
    const { item } = this.view.pointed(event);
    this.tooltip.hidden = !item;
    if (!item) return;
    const frame = this.stage.getBoundingClientRect();
    this.tooltip.replaceChildren(...tooltipOf(item));
    this.tooltip.style.left = `${Math.max(0, Math.min(event.clientX - frame.left + 12, frame.width - this.tooltip.offsetWidth))}px`;
    this.tooltip.style.top = `${event.clientY - frame.top + 16}px`;
  }

  wheel(event) {
    const { view } = this;
    if (event.ctrlKey || event.metaKey) view.zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 120), view.pointed(event).time);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) view.pan(event.deltaX / view.plotWidth);
    else return;
    event.preventDefault();
  }
}
