"""A contract for import-linter, whose own wildcards cannot match part of a name."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoPrivateImports(Contract):
    """No package imports a module of another's that has an underscored part in its name."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        """Look at the importers of each underscored module."""
        broken = [
            f"{importer} imports {module}"
            for module in sorted(graph.modules)
            if "._" in module
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if importer.partition(".")[0] != module.partition(".")[0]
        ]
        return ContractCheck(kept=not broken, metadata={"broken": broken})

    def render_broken_contract(self, check: ContractCheck) -> None:
        """List the imports."""
        for line in check.metadata["broken"]:
            output.print_error(line)
