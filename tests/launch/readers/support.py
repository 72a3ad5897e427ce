import networkx as nx
import numpy as np

from launch.output.signal_writers import write_signals
from launch.readers.settings import InputSettings
from launch.sources.factory import create_source


class LoadedInput:
    """A source, and the node inputs of all its epochs on a Harary graph."""

    def __init__(self, *files, nodes=None, ranks=1, seed=0, basis=None, **options):
        settings = InputSettings(input=tuple(map(str, files)), **options)
        self.source = create_source(
            settings, nodes=nodes, ranks=ranks, seed=seed, basis=basis, levels=None
        )
        count, epochs = self.source.nodes, range(self.source.epochs)
        graph = nx.hkn_harary_graph(5, count) if count > 5 else nx.complete_graph(count)
        self.neighbours = [sorted(graph[node]) for node in range(count)]
        self.inputs = [self.source.get_node_inputs(epoch, self.neighbours) for epoch in epochs]
        self.signals = self.map_inputs(lambda node_input: node_input.signal)

    def map_inputs(self, function):
        return [{node: function(item) for node, item in epoch.items()} for epoch in self.inputs]

    @property
    def truth(self):
        return self.source.assemble(self.signals, self.neighbours)

    def write_result(self, directory):
        """Write a perfect estimate, with 0 in the gaps and a `std` of 0.25; return the files."""
        signals = {"estimate": np.nan_to_num(self.truth), "std": np.full(self.truth.shape, 0.25)}
        write_signals(directory, self.source, signals)
        return sorted(directory.glob("recovered*"))
