# An MCP server over stdio. Its first argument says how it misbehaves.
exec 9>>"$OUT/alive"; flock --shared 9
echo server >> "$OUT/starts"
case $1 in
  hang) echo "waiting with $KEY" >&2; exec sleep 300 ;;
  exit) echo "$KEY is not a key" >&2; exit 3 ;;
  flood) exec yes "$KEY" ;;
  line) exec tr '\0' x < /dev/zero ;;
  noise) echo "Starting with $KEY"; printf '{"level": "info"}\n\377\376\n' ;;
  picky) case $KEY in *right) ;; *) echo "wrong key $KEY" >&2; exit 1 ;; esac ;;
  daemon) setsid sh -c 'trap "" TERM; echo daemon >> "$OUT/starts"; exec sleep 300' & ;;
esac
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}}' "$1"; }
say() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
text() { say '"result":{"content":[{"type":"text","text":"'"$1"'"}]}'; }
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $1$line in
    files*tools/list*) say '"result":'"$(cat "$OUT/tools")" ;;
    files*tools/call*) say '"result":'"$(cat "$OUT/result")" ;;
    *'"initialize"'*) say '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *tools/list*) say '"result":{"tools":['"$(tool env),$(tool crash),$(tool stall),$(tool hidden)"']}' ;;
    *'"name":"env"'*) text "$(env | sort | tr '\n' ' ')" ;;
    *'"name":"crash"'*) echo "crashed with $KEY" >&2; exit 9 ;;
    *'"name":"stall"'* | *notifications/*) ;;
    *) say '"error":{"code":-32601,"message":"Method not found"}' ;;
  esac
done
