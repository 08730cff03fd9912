manifest_version: 1
name: brave-search
description: Web search through the Brave Search API.
source: https://github.com/brave/brave-search-mcp-server
transport: {command: npx, args: [-y, "@brave/brave-search-mcp-server"], connect_timeout: 180}
auth:
  type: api_key
  env: [{name: BRAVE_API_KEY, prompt: A key for the Brave Search API}]
---
manifest_version: 1
name: filesystem
description: Reads and writes the files under one folder.
source: https://github.com/modelcontextprotocol/servers
transport: {command: npx, args: [-y, "@modelcontextprotocol/server-filesystem", "${FOLDER}"], connect_timeout: 180}
auth:
  env: [{name: FOLDER, prompt: The absolute path of a folder on the host of the gateway, secret: false}]
---
manifest_version: 1
name: github
description: Repositories, issues and pull requests on GitHub.
source: https://github.com/github/github-mcp-server
transport: {url: "https://api.githubcopilot.com/mcp/"}
auth:
  type: api_key
  env: [{name: GITHUB_TOKEN, prompt: A personal access token}]
---
manifest_version: 1
name: linear
description: Issues and projects in Linear.
source: https://linear.app/docs/mcp
transport: {url: "https://mcp.linear.app/mcp"}
auth: {type: oauth}
---
manifest_version: 1
name: memory
description: A graph of facts that lasts between sessions.
source: https://github.com/modelcontextprotocol/servers
transport: {command: npx, args: [-y, "@modelcontextprotocol/server-memory"], connect_timeout: 180}
auth:
  env: [{name: MEMORY_FILE_PATH, prompt: The absolute path of a file to keep it in, secret: false}]
---
manifest_version: 1
name: notion
description: Pages and databases in Notion.
source: https://developers.notion.com/docs/mcp
transport: {url: "https://mcp.notion.com/mcp"}
auth: {type: oauth}
---
manifest_version: 1
name: playwright
description: Drives a web browser.
source: https://github.com/microsoft/playwright-mcp
transport: {command: npx, args: [-y, "@playwright/mcp", --headless], connect_timeout: 180}
---
manifest_version: 1
name: sentry
description: Errors and traces in Sentry.
source: https://docs.sentry.io/product/sentry-mcp/
transport: {url: "https://mcp.sentry.dev/mcp"}
auth: {type: oauth}
