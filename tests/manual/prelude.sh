# The start of the bash script that examples.py builds from a page. Its argument is a folder for results.
# Names begin with an underscore, so that they cannot clash with those of the page.
set -Eeuo pipefail
shopt -s inherit_errexit
_results=$1
trap 'echo "failed: $BASH_COMMAND" >>"$_results/shell"' ERR

# Before each command, note the latest background job, and the line of the block that started it.
_line=0
declare -A _job_lines=()
trap '[[ -z ${!:-} ]] || : "${_job_lines[$!]:=$_line}"' DEBUG

_begin() {
  _line=$1
  _output=$_results/$1.out
  echo "$1" >"$_results/line"
  : >"$_output"
}

# Keeps what the block has printed so far, since its background jobs may go on printing.
_end() {
  cp "$_output" "$_results/$_line.shown"
}

_wait_for_text() {
  until grep --quiet --fixed-strings -- "$2" "$_output"; do
    if ! kill -0 "$1" 2>/dev/null; then
      echo "it ended without printing: $2"
      exit 1
    fi
    sleep 0.1
  done
  # The job may print more start-up output just after the awaited text, so wait a moment for it.
  sleep 0.2
}

# A background job must still be running at the end of the page, or have ended well.
_check_background_jobs() {
  for _job in "${!_job_lines[@]}"; do
    if ! kill -0 "$_job" 2>/dev/null; then
      echo "${_job_lines[$_job]}" >"$_results/line"
      wait "$_job"
    fi
  done
}
