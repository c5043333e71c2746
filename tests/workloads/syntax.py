"""Parses, walks and prints modules of the standard library, with many short Python calls."""
import argparse
import ast
import difflib
import inspect
import tarfile

total = 0
for module in (argparse, ast, difflib, inspect, tarfile) * 4:
    tree = ast.parse(inspect.getsource(module))
    total += sum(1 for _ in ast.walk(tree)) + len(ast.unparse(tree))
print(total)
