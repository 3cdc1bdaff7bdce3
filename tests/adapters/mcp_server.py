"""An MCP server whose one tool notes its calls in the file that it is given."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")


@server.tool()
def pay(amount: int) -> str:
    with open(sys.argv[1], "a") as ran:
        print(amount, file=ran)
    return "paid"


if __name__ == "__main__":
    server.run()
