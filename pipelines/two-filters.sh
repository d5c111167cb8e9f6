#!/usr/bin/env bash
# The same vessels in moving tissue, after a Butterworth wall filter and after the SVD filter.
# Displays in a window, unless the arguments specify the downstream elements:
#   ./run pipelines/two-filters.sh pngenc snapshot=true ! filesink location=filters.png
render=(sonopowerdoppler ensembles=4 ! sonorender dynamic-range=20 scale=true colorbar=true ! 'video/x-raw,width=720'
  ! textoverlay valignment=bottom halignment=center ypad=8 auto-resize=false font-desc='Sans 14')
exec gst-launch-1.0 -q sonotestsrc tissue-motion=0.3 cache=4 ! queue max-size-buffers=2 \
  ! sonoreorder ! sonodas ! tee name=image \
  image. ! queue max-size-buffers=1 ! sonowallfilter mode=butterworth order=2 cutoff-frequency=50 \
  ! "${render[@]}" text='Butterworth, 50 Hz' ! pair.sink_0 \
  image. ! queue max-size-buffers=1 ! sonosvd ! "${render[@]}" text=SVD ! pair.sink_1 \
  compositor name=pair background=black sink_1::xpos=720 ! videoconvert ! "${@:-autovideosink}"
