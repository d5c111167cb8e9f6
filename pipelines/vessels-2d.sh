#!/usr/bin/env bash
# Power Doppler of simulated vessels under a linear probe.
# Displays in a window, unless the arguments specify the downstream elements:
#   ./run pipelines/vessels-2d.sh pngenc snapshot=true ! filesink location=vessels.png
exec gst-launch-1.0 -q sonotestsrc preset=vessels ! queue max-size-buffers=2 \
  ! sonoreorder ! sonodas ! sonosvd tissue-rank=4 ! sonopowerdoppler ensembles=4 \
  ! sonorender ! videoconvert ! "${@:-autovideosink}"
