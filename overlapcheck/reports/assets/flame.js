// A flame graph of the time in which the GPU waited: callers above, and each frame as wide as its share.

const FLAME_ROW_PX = 20;
const NARROWEST_FRAME_SHARE = 0.002;

class FlameView {
  path = []; // the keys from the root to the frame that fills the width

  constructor(figure, data) {
    this.find = (selector) => figure.querySelector(selector);
    this.frames = new Map(unpackRows(data.frames).map((frame) => [frame.id, frame]));
    this.stacks = unpackRows(data.stacks);
    this.total = data.total_ns;
    this.steps = data.steps;
  }

  start() {
    const box = this.find("[name=libraries]");
    box.disabled = this.stacks.every((stack) => this.framesOf(stack, true).length === this.framesOf(stack, false).length);
    box.closest("label").querySelector("small").textContent = box.disabled ? "(none are left out)" : "";
    box.addEventListener("change", () => this.zoom([]));
    this.draw();
  }

  // Of a run of frames in one library, the first says what your code called, and the last what ran or called back.
  framesOf(stack, all) {
    const frames = [];
    for (let frame = this.frames.get(stack.frame); frame; frame = this.frames.get(frame.parent)) frames.unshift(frame);
    return frames.filter((frame, at) => all || !(frame.library && frames[at - 1]?.library === frame.library && frames[at + 1]?.library));
  }

  tree() {
    const node = (label, kind, frame, path) => ({ label, kind, frame, path, time: 0, children: new Map() });
    const root = { ...node("All the time in which the GPU waited", "root", null, []), time: this.total };
    const add = (parent, key, label, kind, frame, time) => {
      if (!parent.children.has(key)) parent.children.set(key, node(label, kind, frame, [...parent.path, key]));
      parent.children.get(key).time += time;
      return parent.children.get(key);
    };
    const all = this.find("[name=libraries]").checked;
    for (const stack of this.stacks) {
      let parent = root;
      for (const frame of this.framesOf(stack, all)) {
        // Your code is told apart by line, and a library's by function.
        const place = frame.library ? frame.library : placeText({ file: frame.file.split("/").at(-1), line: frame.line });
        const key = `${frame.function} ${frame.file} ${place}`;
        if (key === parent.path.at(-1)) continue; // a comprehension, or a line that calls itself
        parent = add(parent, key, [frame.function, place].filter(Boolean).join(" · "), frame.library ? "library" : "own", frame, stack.waited_ns);
      }
      if (stack.state) add(parent, stack.state, stack.state, "state", null, stack.waited_ns);
    }
    return root;
  }

  zoom(path) {
    this.path = path;
    this.draw();
    this.find(".frames .current").focus({ preventScroll: true });
  }

  draw() {
    const buttons = [];
    let depth = 0;
    const place = (node, left, width) => {
      const level = node.path.length;
      const button = element("button", `${node.kind}${level === this.path.length ? " current" : ""}`, node.label);
      Object.assign(button.style, { top: `${level * FLAME_ROW_PX}px`, left: `${100 * left}%`, width: `${100 * width}%` });
      button.title = `${node.label}: ${percent(node.time / this.total)}`;
      button.addEventListener("click", () => this.zoom(node.path));
      buttons.push(button);
      depth = Math.max(depth, level + 1);
      if (level < this.path.length) return place(node.children.get(this.path[level]), 0, 1);
      if (level === this.path.length) this.describe(node);
      for (const child of [...node.children.values()].sort((a, b) => b.time - a.time)) {
        const share = (width * child.time) / node.time;
        if (share >= NARROWEST_FRAME_SHARE) place(child, left, share);
        left += share;
      }
    };
    place(this.tree(), 0, 1);
    this.find(".frames").replaceChildren(...buttons);
    this.find(".frames").style.height = `${depth * FLAME_ROW_PX}px`;
  }

  describe({ label, frame, time }) {
    const amount = `${duration(time / this.steps)}${this.steps > 1 ? " a step" : ""}${this.path.length ? `, ${percent(time / this.total)} of the wait` : ""}`;
    const source = frame ? [frame.library ? frame.file : placeText(frame), " ", element("code", "", frame.code.trim())] : [];
    this.find("output").replaceChildren(element("b", "", frame?.function || label), `: ${amount}. `, ...source);
  }
}
