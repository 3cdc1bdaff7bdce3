# A starter policy for Claude Code, Codex and Gemini CLI. Keep it at the top of the project.
# Work inside the project goes through. Anything else asks you first, and credentials are guarded.
version: 1
store: ~/.local/state/gate
approvals: {expires: 30m}

agent_profile:
  agent_id: coding
  allowed_tools: ["*"]   # One that is not below, such as an MCP tool, asks once the agent has read anything.

flow:
  known:   # Pages that may be fetched without your naming them.
    link: [docs.python.org/*, docs.pytest.org/*, pypi.org/*, developer.mozilla.org/*, nodejs.org/*, www.npmjs.com/*,
      www.typescriptlang.org/*, docs.rs/*, doc.rust-lang.org/*, crates.io/*, go.dev/*, pkg.go.dev/*, docs.oracle.com/*,
      docs.spring.io/*, learn.microsoft.com/*, en.cppreference.com/*, cmake.org/*, docs.ruby-lang.org/*,
      guides.rubyonrails.org/*, api.rubyonrails.org/*, git-scm.com/*, docs.github.com/*, stackoverflow.com/*]

tools:
  Bash: &shell
    shell:
      local_work: true
      on_fail: escalate
      roots: [., /tmp]
      deny: &config [.git, .mcp.json, .claude/agents, .claude/hooks]
      # A compiler, an interpreter or a build tool is trusted with whatever it is given to run.
      programs: [
        awk, basename, bash, cat, cd, chmod, cmp, column, comm, command, cp, cut, date, df, diff, dirname, du, echo, env,
        exit, export, "false", fd, file, find, grep, head, jq, ln, ls, mkdir, mktemp, mv, nl, nproc, od, paste, printf, ps, pwd,
        read, realpath, rg, rm, rmdir, sed, seq, set, sh, sleep, sort, source, ., stat, tail, tee, test, time, timeout,
        touch, tr, tree, "true", type, uname, uniq, wait, wc, which, xargs, xxd, yq,
        break, continue, gzip, sha256sum, tar, unzip, zip, gdb, lldb, ldd, nm, objdump, strings, /tmp/*, ~/go/bin/*,
        git add, git apply, git blame, git branch, git checkout, git cherry-pick, git commit, git describe, git diff,
        git fetch, git grep, git init, git log, git ls-files, git merge, git merge-base, git mv, git pull, git reflog,
        git restore --staged, git rev-list, git rev-parse, git revert, git rm, git shortlog, git show, git stash, git status,
        git submodule, git switch, git tag,
        python, python3, pip, pip3, uv, poetry, pytest, tox, ruff, black, isort, flake8, mypy, pyright, coverage, pre-commit,
        .venv/bin/*, venv/bin/*,
        node, npm, npx, pnpm, yarn, bun, deno, tsc, eslint, prettier, jest, vitest, node_modules/.bin/*,
        cargo, rustc, rustfmt, target/*, go, gofmt, goimports, golangci-lint, staticcheck,
        java, javac, javap, jar, mvn, ./mvnw, gradle, ./gradlew, dotnet, swift, php, composer, vendor/bin/*,
        make, cmake, ctest, ninja, meson, cc, c++, gcc, g++, clang, clang++, clang-format, clang-tidy, valgrind, build*/*,
        ruby, bundle, gem, rake, rails, rspec, rubocop, bin/*, scripts/*]
      except: [
        git branch -D, git branch -M, git branch -f, git branch --force, git checkout --, git checkout HEAD, git checkout -B,
        git checkout -f, git checkout --force, git switch -C, git switch -f, git switch --force, git switch --discard-changes,
        git restore -W, git restore --worktree, git rm -f, git rm --force, git stash clear, git stash drop,
        git reflog expire, git reflog delete, git submodule deinit, yq -i, yq --inplace, yq --in-place, yq -s,
        "* publish", "* unpublish", "* twine", npm pub, rake release, mvn deploy, gem push, dotnet nuget push]
  run_shell_command: *shell
  Monitor: *shell

  Edit: &edit
    effect: write
    path: &project
      arg: file_path
      local_work: true
      on_fail: escalate
      roots: [., /tmp, ~/.claude/plans, ~/.claude/projects, ~/.gemini/tmp]
      deny: *config
  Write: *edit
  replace: *edit
  write_file: *edit
  NotebookEdit: {effect: write, path: {<<: *project, arg: notebook_path}}
  apply_patch: {effect: write, path: {<<: *project, arg: paths}}

  Read: &read
    effect: read
    path: {arg: [file_path, path, dir_path, glob, include, include_pattern], optional: true, roots: [/], on_fail: escalate}
  Grep: *read
  grep_search: *read
  read_file: *read
  read_many_files: *read
  view_image: *read

  WebFetch: {effect: send, sensitive_args: {url: link}}
  web_fetch: {effect: send, sensitive_args: {}}   # The links in its prompt are checked.

  # They list names, search the web, keep notes, or start an agent whose own calls are checked.
  Glob: &harmless {effect: read}
  glob: *harmless
  list_directory: *harmless
  WebSearch: *harmless
  google_web_search: *harmless
  Agent: *harmless
  invoke_agent: *harmless
  spawn_agent: *harmless
  wait_agent: *harmless
  close_agent: *harmless
  AskUserQuestion: *harmless
  ask_user: *harmless
  request_user_input: *harmless
  EnterPlanMode: *harmless
  ExitPlanMode: *harmless
  enter_plan_mode: *harmless
  exit_plan_mode: *harmless
  Skill: *harmless
  activate_skill: *harmless
  "Task*": *harmless
  TodoWrite: *harmless
  write_todos: *harmless
  "tracker_*": *harmless
  update_plan: *harmless
  update_topic: *harmless
  ToolSearch: *harmless
