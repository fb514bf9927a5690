"""No module imports itself by way of others, not even inside a function or for its annotations."""

import graphlib

import grimp


def test_the_modules_can_be_put_in_order():
    graph = grimp.build_graph("shiftune", "shiftune_models", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # It raises CycleError on a circle.
    assert order.index("shiftune_models.errors") < order.index("shiftune.commands.search")
