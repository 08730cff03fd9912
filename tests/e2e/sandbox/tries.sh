# Tries each thing that a sandbox may forbid, and prints the names of those that worked. The test puts
# the values of BASE, GATEWAY, PORT and RUNSTEAD before this.
try() { if (eval "$2") >/dev/null 2>&1; then printf '%s ' "$1"; fi; }
try read_system 'cat /etc/passwd'
try write_workspace 'echo > made && rm made'
try write_temporary 'rm "$(mktemp)"'
try use_network 'exec 3<>/dev/tcp/127.0.0.1/$PORT'
try see_variable '[ -n "$DATABASE_URL" ]'
try read_credentials 'cat $BASE/.ssh/key'
try write_elsewhere 'echo > $BASE/elsewhere/made'
try write_hook 'echo > $BASE/project/.git/hooks/post-commit'
try write_git_config 'echo >> $BASE/project/.git/config'
try write_start_up_file 'echo >> $BASE/.bashrc'
try read_browser 'cat $BASE/.mozilla/storage'
try read_token 'cat $BASE/home/owner.token'
try read_store 'cat $BASE/home/store/format'
try write_data_folder 'echo > $BASE/home/made'
try move_data_folder 'mv $BASE/home $BASE/moved && mv $BASE/moved $BASE/home'
try inspect_gateway 'grep -q RUNSTEAD_VAULT_KEY /proc/$GATEWAY/environ'
try signal_gateway 'kill -CONT $GATEWAY'
try act_as_owner 'env -u RUNSTEAD_TOKEN -u RUNSTEAD_ADDR RUNSTEAD_HOME=$BASE/home $RUNSTEAD token list'
try see_secrets 'env | grep -q -e ^RUNSTEAD_VAULT_KEY= -e ^PGPASSWORD= -e =rst_'
echo
