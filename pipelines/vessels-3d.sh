#!/usr/bin/env bash
# Simulated vessels under a matrix probe, as a maximum projection.
# Displays in a window, unless the arguments specify the downstream elements:
#   ./run pipelines/vessels-3d.sh pngenc snapshot=true ! filesink location=vessels.png
exec gst-launch-1.0 -q sonotestsrc preset=vessels-3d ! queue max-size-buffers=2 \
  ! sonoreorder ! sonodas x=-3.5:3.5:47 y=-3.5:3.5:24 z=2:9.8:53 \
  ! sonosvd tissue-rank=4 ! sonopowerdoppler ensembles=2 \
  ! sonorender view=projection ! videoconvert ! "${@:-autovideosink}"
