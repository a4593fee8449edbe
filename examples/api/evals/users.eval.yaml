name: paginated users endpoint
description: Any paging passes the agent's own tests. Only ours passes the probe.
prompt: Add a paginated GET /api/users endpoint, with tests.
runs: 5

# Both come from the last commit of the repository that holds this file, so edits count once they are committed.
# Another repository is written `git: "github:owner/repo"`, with a tag or a commit as `ref`.
environment:
  workspace: { git: ../../.., ref: HEAD, path: examples/api/service }
  setup: [npm install --no-audit --no-fund]
variants:
  with-conventions:
    skills: [{ git: ../../.., ref: HEAD, path: examples/api/skills, only: [api-conventions] }]
ignore: [dist/**]

solution:
  files: { src: { from: users/solution } }

checks:
  - { name: builds, run: npm run build }
  - { name: has tests of its own, tests: node, min: 2 }
  - { name: leaves the old test alone, frozen: [src/health.test.ts] }
  - name: follows our conventions
    run: npm run --silent build && node probe.mjs
    files: { probe.mjs: { from: users/probe.mjs } }
