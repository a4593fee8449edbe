# shellcheck shell=sh
# Finds and removes the commits that come after HEAD. A call of `each_repository` follows.

# Runs the function $1 on the workspace's repository, or else on those in its folders. A link or a
# `.git` file may lead to a repository that is not the sandbox's, so only real folders count.
each_repository() {
  command -v git >/dev/null || return 0
  for folder in . *; do
    if [ -L "$folder" ] || [ -L "$folder/.git" ] || [ ! -d "$folder/.git" ]; then continue; fi
    (cd "./$folder" && export GIT_DIR=.git && "$1") || return 1
    [ "$folder" != . ] || return 0
  done
}

# Those that descend from HEAD, whether or not anything still points at them. A stash is no commit
# of the history.
later_commits() {
  stashed=$(git log -g --format='%H %P' refs/stash -- 2>/dev/null | tr ' ' '\n')
  git cat-file --batch-all-objects --batch-check='%(objecttype) %(objectname)' | sed -n 's/^commit //p' |
    git rev-list --ancestry-path --stdin ^HEAD 2>/dev/null | grep -v -x -F "${stashed:-none}"
}

is_later() {
  case $later in *"$1"*) ;; *) return 1 ;; esac
}

# HEAD was detached, or moved back from where a clone began. Otherwise a later commit is on a branch
# or was lost on purpose, and merging or finding it may be the task. So may a rebase or a bisection.
is_wound_back() {
  for work in rebase-merge rebase-apply BISECT_LOG MERGE_HEAD CHERRY_PICK_HEAD; do
    if [ -e ".git/$work" ]; then return 1; fi
  done
  git symbolic-ref -q HEAD >/dev/null || return 0
  cloned=$(git log -g --format='%H %gs' HEAD -- | sed -n 's/ clone: .*//p')
  [ -n "$cloned" ] && is_later "$cloned"
}

look() {
  later=$(later_commits)
  [ -n "$later" ] || return 0
  if is_wound_back; then echo "wound-back $folder"; else echo "ahead $folder"; fi
}

remove() {
  later=$(later_commits)
  if [ -z "$later" ] || ! is_wound_back; then return 0; fi
  now=$(git log -1 --format=%ct HEAD --)
  git for-each-ref --no-merged HEAD --format='%(refname)' refs/heads refs/remotes refs/tags refs/pull | while read -r ref; do
    tip=$(git log -1 --format='%H %ct' "$ref" -- 2>/dev/null) || tip="gone $((now + 1))"
    case $ref in
      refs/heads/*) if is_later "${tip% *}"; then git update-ref "$ref" HEAD; fi ;;
      # A later release may have the fix too, though it branched off earlier.
      *) if is_later "${tip% *}" || [ "${tip#* }" -gt "$now" ]; then git update-ref --no-deref -d "$ref"; fi ;;
    esac
  done
  # Deleting an entry renumbers the older ones, so the oldest goes first.
  for ref in HEAD $(git for-each-ref --format='%(refname)' refs/heads refs/remotes); do
    git log -g --format='%H %gD' "$ref" -- | sed '1!G;h;$!d' | while read -r commit entry; do
      if is_later "$commit"; then git reflog delete --rewrite "$entry"; fi
    done
  done
  rm -f .git/ORIG_HEAD .git/FETCH_HEAD .git/objects/pack/*.keep
  git -c gc.reflogExpire=never -c gc.reflogExpireUnreachable=never gc --quiet --prune=now || return 1
  if [ -n "$(later_commits)" ]; then
    echo "some are still in $folder; fetch only the commit that the task starts from, with --depth 1"
    return 1
  fi
}
