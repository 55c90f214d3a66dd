"""Reads and works a page's timeline in a browser, through what it has drawn."""

from itertools import pairwise


def plot(page, expression):
    page.wait_for_selector(".timeline[aria-busy=false]")
    return page.eval_on_selector(".timeline .plot", f"plot => {expression}")


def span(page):
    return plot(page, "plot.layout.xaxis.range")


def width(page):
    start, end = span(page)
    return end - start


def layer(page, name):
    """The points of every drawn layer with this name."""
    found = f"plot.data.filter(trace => trace.name === '{name}')"
    return plot(page, f"{found}.flatMap(trace => trace.x.map((x, at) => [x, trace.y[at]])).filter(p => p[0] !== null)")


def labels(page):
    return page.locator(".labels span").all_inner_texts()


def pixel(page, time, y):
    page.locator(".stage").scroll_into_view_if_needed()
    frame, (start, end) = page.locator(".nsewdrag").bounding_box(), span(page)
    return frame["x"] + (time - start) / (end - start) * frame["width"], frame["y"] + y


def bars(page, name, panel=None):
    """Left, right and the middle's height of each rectangle of a layer: all, or those below a panel's title."""
    points = layer(page, name)
    boxes = [
        (left, right, (top + bottom) / 2)
        for (left, top), (right, bottom) in zip(points[::5], points[2::5], strict=True)
    ]
    return [box for box in boxes if panel is None or box[2] > row_y(page, panel)]


def row_y(page, label, index=0):
    """The height of a row's middle in the plot."""
    span = page.locator(".timeline").first.locator(".labels").get_by_text(label, exact=True).nth(index)
    return span.evaluate("label => label.offsetTop + label.offsetHeight / 2")


def first_bar(page, name, panel=None):
    """The pixel in the middle of the first bar of this colour in the step."""
    left, right, y = next(bar for bar in bars(page, name, panel) if bar[0] >= 0)
    return pixel(page, (left + right) / 2, y)


def click_first(page, name, panel=None):
    page.mouse.click(*first_bar(page, name, panel))


def selection(page):
    return page.inner_text(".selection")


def settled(page, selector):
    """A control, once the drawing that may disable it is done."""
    page.wait_for_selector(".timeline[aria-busy=false]")
    return page.locator(selector)


def spills(page):
    """The page if it scrolls sideways, and each table and plot that does not fit its card."""
    return page.evaluate("""() => {
      const past = (node) => node.getBoundingClientRect().right > node.closest(".card").getBoundingClientRect().right;
      const nodes = [...document.querySelectorAll(".card table, .card td, .main-svg")].filter(past);
      const root = document.documentElement;
      return [...nodes, ...(root.scrollWidth > root.clientWidth ? [root] : [])].map((node) => node.tagName);
    }""")


def overlapping(page, selector):
    """How many of these labels run into their neighbour. Slanted ones need only a line's height between them."""
    boxes = page.eval_on_selector_all(selector, "all => all.map((label) => label.getBoundingClientRect().toJSON())")
    spans = sorted((box["left"], box["right"]) for box in boxes if box["width"])
    if "rotate(-45" in page.get_attribute(selector, "transform"):
        return sum(right - before < 16 for (_, before), (_, right) in pairwise(spans))
    return sum(left < before for (_, before), (left, _) in pairwise(spans))


def until(page, condition):
    """Playwright's own wait evaluates a string, which the page's security policy forbids."""
    page.evaluate(f"""async () => {{
      for (let frames = 0; !({condition}); frames++) {{
        if (frames > 1000) throw new Error("The page never got there.");
        await new Promise(requestAnimationFrame);
      }}
    }}""")


def at_phone_width(page):
    page.set_viewport_size({"width": 390, "height": 700})
    until(page, "[...document.querySelectorAll('.main-svg')].every((svg) => svg.clientWidth < 390)")
    return page
