#!/usr/bin/python3
"""Displays a video pipeline, with sliders for each sonosvd's tissue-rank and each sonorender's dynamic-range:

    ./run pipelines/sliders.py sonotestsrc is-live=true cache=4 ! sonodas ! sonosvd ! sonopowerdoppler ! sonorender

On Debian it needs python3-gi, gir1.2-gstreamer-1.0, gir1.2-gtk-3.0 and gstreamer1.0-gtk3.
"""

import contextlib
import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("Gtk", "3.0")
from gi.repository import GLib, Gst, Gtk

# Element factory: (property, minimum, maximum). The minimum selects the element's automatic mode.
SLIDERS = {"sonosvd": ("tissue-rank", -1, 60), "sonorender": ("dynamic-range", 0, 80)}
DISPLAY_CHAIN = "! videoconvert ! queue max-size-buffers=1 max-size-time=0 ! gtksink name=screen max-lateness=-1"


def add_slider(element: Gst.Element, box: Gtk.Box) -> None:
    property_name, minimum, maximum = SLIDERS[element.get_factory().get_name()]
    value = element.get_property(property_name)
    scale = Gtk.Scale.new_with_range(Gtk.Orientation.HORIZONTAL, minimum, max(maximum, value), 1)
    scale.set_value(value)
    scale.set_margin_start(8)
    scale.connect("format-value", lambda _, position: "auto" if position == minimum else f"{position:g}")
    scale.connect("value-changed", lambda _: element.set_property(property_name, round(scale.get_value())))
    box.add(Gtk.Label(label=f"{element.get_name()} {property_name}", xalign=0, margin_start=8))
    box.add(scale)


def main() -> str | None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        return __doc__
    if not Gtk.init_check(None)[0]:
        return "Cannot open a display; check DISPLAY"
    Gst.init([])
    try:
        pipeline = Gst.parse_launchv_full(sys.argv[1:] + DISPLAY_CHAIN.split(), None, Gst.ParseFlags.FATAL_ERRORS)
    except GLib.Error as error:
        return str(error.message)

    box = Gtk.Box(orientation=Gtk.Orientation.VERTICAL, spacing=2)
    box.pack_start(pipeline.get_by_name("screen").props.widget, True, True, 0)
    for factory_name in SLIDERS:
        pipeline.iterate_all_by_element_factory_name(factory_name).foreach(add_slider, box)
    status_label = Gtk.Label(wrap=True, margin=8)  # shows warnings, such as a rejected property value
    box.add(status_label)
    window = Gtk.Window(title="gst-sono", default_width=720, default_height=720, child=box)
    window.connect("destroy", Gtk.main_quit)
    window.show_all()

    errors: list[str] = []
    bus = pipeline.get_bus()
    bus.add_signal_watch()
    bus.connect("message::warning", lambda _, message: status_label.set_text(message.parse_warning()[0].message))
    bus.connect("message::eos", lambda *_: status_label.set_text("End of stream; loop=true repeats a recording"))
    bus.connect("message::error", lambda _, message: errors.append(message.parse_error()[0].message))
    bus.connect("message::error", Gtk.main_quit)
    pipeline.set_state(Gst.State.PLAYING)
    with contextlib.suppress(KeyboardInterrupt):
        Gtk.main()
    pipeline.set_state(Gst.State.NULL)
    return errors[0] if errors else None


if __name__ == "__main__":
    sys.exit(main())
