#!/usr/bin/env bash
# Live power Doppler, while recording raw data and NIfTI in DIRECTORY. Start it, then the scanner; or try:
#   gst-launch-1.0 sonotestsrc is-live=true num-buffers=50 ! sonoscannersink
#
# usage: live.sh [record|analyse] DIRECTORY
#
# The recorder is a separate process that never blocks on the analysis, so no raw data is lost if the analysis
# stalls or crashes. The analysis can be restarted separately, in another directory. Ctrl-C ends the
# recording normally. The exit status is 1 if either process fails.
set -euo pipefail
scanner_uri=${SCANNER:-shm://scanner}
analysis_uri=${ANALYSIS:-shm://analysis}
if [[ $# != 1 && $#:${1:-} != 2:record && $#:${1:-} != 2:analyse ]]; then
  echo "usage: $0 [record|analyse] DIRECTORY" >&2
  exit 2
fi
output_directory=${*: -1}
mkdir -p -- "$output_directory"

# Prints $1 as a property value. gst-launch-1.0 parses quotes and backslashes in its arguments.
quote_value() {
  local escaped=${1//\\/\\\\}
  printf '"%s"' "${escaped//\"/\\\"}"
}

recorder_command=(gst-launch-1.0 -e sonoscannersrc device=cpu slots=8 uri="$(quote_value "$scanner_uri")" ! tee name=raw
  raw. ! sonofilesink location="$(quote_value "$output_directory/raw.sono")"
  raw. ! queue leaky=downstream max-size-buffers=2 max-size-bytes=0 max-size-time=0
  ! sonoscannersink uri="$(quote_value "$analysis_uri")" overflow=drop)
analysis_command=(gst-launch-1.0 sonoscannersrc uri="$(quote_value "$analysis_uri")"
  ! sonoreorder ! queue max-size-buffers=1 ! sonodas ! sonosvd ! sonopowerdoppler ! tee name=maps
  maps. ! sonofilesink location="$(quote_value "$output_directory/power.nii.gz")"
  maps. ! queue leaky=downstream max-size-buffers=1 ! sonorender ! videoconvert
  ! "${DISPLAY_SINK:-autovideosink}" sync=false)
case $#:$1 in
  2:record) exec "${recorder_command[@]}" ;;
  2:analyse) exec "${analysis_command[@]}" --eos-on-shutdown ;;
esac

# The child runs in a new session, so that it gets Ctrl-C only once, from this script: a second SIGINT would
# abort it. It also gets SIGINT if this script is killed.
start_child() { setsid setpriv --pdeathsig INT env --default-signal=INT "$@" & }

is_running() { kill -0 "$1" 2>/dev/null; }

# Sends signal $1 to process $2 unless it exits within $3 seconds. Succeeds if it sent the signal.
signal_after_timeout() {
  local deadline=$((SECONDS + $3))
  while is_running "$2" && ((SECONDS < deadline)); do sleep 0.1 || true; done
  kill "-$1" "$2" 2>/dev/null
}

# Waits for process $1, and reports a failure under the name $2.
check_exit_status() {
  local status=0
  while is_running "$1"; do sleep 0.1 || true; done
  wait "$1" || status=$?
  ((status == 0)) || echo "$0: the $2 failed with exit status $status" >&2
  return $((status != 0))
}

# The first signal ends the stream. Another, at least two seconds later, kills both processes.
# shellcheck disable=SC2317 # called by the trap
handle_signal() {
  if [[ ! ${interrupt_time:-} ]]; then
    interrupt_time=$SECONDS
    kill -INT "$recorder_pid" 2>/dev/null || true
  elif ((SECONDS > interrupt_time + 1)); then
    kill -KILL "$recorder_pid" "$analysis_pid" 2>/dev/null || true
  fi
}

start_child "${analysis_command[@]}"
analysis_pid=$!
start_child "${recorder_command[@]}"
recorder_pid=$!
trap handle_signal INT TERM HUP

while is_running "$recorder_pid" && is_running "$analysis_pid"; do sleep 0.1 || true; done
exit_status=0
if is_running "$analysis_pid"; then
  # The analysis ends with the recorder's stream, after its backlog. SIGINT stops it with its output incomplete.
  analysis_timeout=120
  check_exit_status "$recorder_pid" recorder || exit_status=1 analysis_timeout=2
  if signal_after_timeout INT "$analysis_pid" "$analysis_timeout"; then
    echo "$0: stopped the analysis before the end of its stream" >&2
    exit_status=1
    signal_after_timeout KILL "$analysis_pid" 10 || true
  fi
  check_exit_status "$analysis_pid" analysis || exit_status=1
else
  check_exit_status "$analysis_pid" analysis || exit_status=1
  check_exit_status "$recorder_pid" recorder || exit_status=1
fi
exit $exit_status
