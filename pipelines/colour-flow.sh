#!/usr/bin/env bash
# Colour flow over B-mode: red is flow towards the probe, blue is flow away from it.
# Displays in a window, unless the arguments specify the downstream elements:
#   ./run pipelines/colour-flow.sh pngenc snapshot=true ! filesink location=flow.png
exec gst-launch-1.0 -q sonotestsrc ensemble-size=128 cache=2 ! queue max-size-buffers=2 \
  ! sonoreorder ! sonodas ! tee name=image \
  image. ! queue max-size-buffers=1 ! sonobmode per=ensemble \
  ! sonorender dynamic-range=40 gain=-3 scale=true ! layers.sink_0 \
  image. ! queue max-size-buffers=1 ! sonosvd ! sonocolordoppler smoothing=0.15 power-threshold=14 \
  ! sonorender velocity-range=0.025 threshold=0.1 colorbar=true ! layers.sink_1 \
  compositor name=layers background=black ! videoconvert ! "${@:-autovideosink}"
