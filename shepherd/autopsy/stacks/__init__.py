"""Each runtime adds its stacks to the graph, and the waits that only it can see."""
