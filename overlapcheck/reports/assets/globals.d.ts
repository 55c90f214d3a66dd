// For the type check only: what the scripts use and do not define.

// page.js unpacks the library before it draws anything.
declare const Plotly: {
  react(plot: Element, traces: object[], layout: object, config: object): Promise<unknown>;
};

// One line of a timeline: a panel's title, a heading, or a labelled row of bars.
interface Row {
  height: number;
  title?: boolean;
  heading?: string;
  label?: string;
  bars?: any[];
  bins?: any[];
  idle?: any[];
  idleBins?: any[];
  minor?: boolean;
}
