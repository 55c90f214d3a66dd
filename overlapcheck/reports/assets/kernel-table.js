// The table of GPU time. It groups and sorts the entries of a timeline's trace, and a row finds its runs there.

const FIRST_ROWS = 12;
const MORE_ROWS = 100;
// What each grouping keys on, what it shows beside that, and what it says where a trace has no such key.
const GROUPINGS = {
  kernel: { keyOf: (entry) => entry.name, beside: "Operator", besideOf: (entry) => entry.operator, lacking: "names" },
  operator: { keyOf: (entry) => entry.operator, beside: "Main kernel", besideOf: (entry) => entry.name, lacking: "operators" },
  line: { keyOf: (entry) => placeText(entry), beside: "Code", besideOf: (entry) => entry.code.trim() || entry.name, lacking: "source lines" },
  range: { keyOf: (entry) => entry.range, beside: "Main kernel", besideOf: (entry) => entry.name, lacking: "ranges" },
};

class KernelTable {
  grouping = "kernel";
  order = { column: "time", descending: true };
  shown = FIRST_ROWS;

  constructor(card, timeline) {
    this.card = card;
    this.timeline = timeline;
    this.entries = timeline.traces[0].entries;
    this.steps = Number(card.dataset.steps);
    this.total = sum(this.entries.map((entry) => entry.time_ns)) || 1;
  }

  start() {
    const absent = [];
    for (const button of selectAll("[data-group]", this.card)) {
      const { keyOf, lacking } = GROUPINGS[button.dataset.group];
      button.disabled = !this.entries.some(keyOf);
      if (button.disabled) absent.push(lacking);
      button.title = button.disabled ? `This trace has no ${lacking}` : "";
      button.addEventListener("click", () => this.change({ grouping: button.dataset.group, shown: FIRST_ROWS }));
    }
    this.card.querySelector(".toolbar small").textContent = absent.length ? `This trace has no ${absent.join(" or ")}.` : "";
    for (const button of selectAll("[data-sort]", this.card)) {
      const column = button.dataset.sort;
      button.addEventListener("click", () => {
        const descending = column === this.order.column ? !this.order.descending : !["name", "beside"].includes(column);
        this.change({ order: { column, descending } });
      });
    }
    this.card.querySelector(".more-rows").addEventListener("click", () => this.change({ shown: this.shown + MORE_ROWS }));
    this.render();
  }

  change(state) {
    Object.assign(this, state);
    this.render();
  }

  // Entries come longest first, so a group's first entry is its main one.
  groups() {
    const { keyOf, besideOf } = GROUPINGS[this.grouping];
    const groups = new Map();
    this.entries.forEach((entry, index) => {
      const name = keyOf(entry) || `(no ${this.grouping})`;
      if (!groups.has(name)) groups.set(name, { name, beside: besideOf(entry), main: entry, members: new Set(), time: 0, runs: 0 });
      const group = groups.get(name);
      group.members.add(index);
      group.time += entry.time_ns;
      group.runs += entry.count;
    });
    return [...groups.values()].map((group) => ({ ...group, share: group.time / this.total, mean: group.time / group.runs }));
  }

  render() {
    const { column, descending } = this.order;
    const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
    const groups = this.groups().sort((a, b) => compare(a[column], b[column]) * (descending ? -1 : 1));
    const largest = groups.reduce((most, group) => Math.max(most, group.time), 1);
    for (const button of selectAll("[data-group]", this.card)) {
      button.setAttribute("aria-pressed", button.dataset.group === this.grouping);
      if (button.dataset.group === this.grouping) this.card.querySelector("[data-sort=name]").textContent = button.textContent;
    }
    this.card.querySelector("[data-sort=beside]").textContent = GROUPINGS[this.grouping].beside;
    for (const button of selectAll("[data-sort]", this.card)) {
      button.parentElement.setAttribute("aria-sort", button.dataset.sort !== column ? "none" : descending ? "descending" : "ascending");
    }
    this.card.classList.toggle("alone", groups.every((group) => !group.beside));
    this.card.querySelector("tbody").replaceChildren(...groups.slice(0, this.shown).map((group) => this.row(group, largest)));
    labelCells(this.card.querySelector("table"));
    const more = this.card.querySelector(".more-rows");
    more.hidden = groups.length <= this.shown;
    more.textContent = `Show ${Math.min(MORE_ROWS, groups.length - this.shown)} more of ${figures(groups.length, 0)}`;
  }

  row(group, largest) {
    const link = element("button", "link", shortened(group.name, 72));
    link.title = this.grouping === "kernel" ? group.main.full_name : group.name;
    link.addEventListener("click", () => {
      this.timeline.scrollIntoView();
      this.timeline.search.byEntries(group.members, group.name);
    });
    const bar = element("i", "");
    bar.style.width = `${(100 * group.time) / largest}%`;
    const runs = group.runs / this.steps;
    return element(
      "tr", "",
      element("td", "text", link),
      element("td", "text muted beside", shortened(group.beside, 90)),
      element("td", "share", element("span", "track", bar), percent(group.share)),
      element("td", "", duration(group.time / this.steps)),
      element("td", "", runs >= 9.95 ? figures(runs, 0) : String(Number(runs.toPrecision(2)))),
      element("td", "", duration(group.mean)),
    );
  }
}
