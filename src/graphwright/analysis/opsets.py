"""The ops that give a graph its structure."""

IF = frozenset({"If", "StatelessIf"})
CASE = frozenset({"Case", "StatelessCase"})
WHILE = frozenset({"While", "StatelessWhile"})
BRANCHING = IF | CASE
FUNCTIONAL = BRANCHING | WHILE
PARTITIONED_CALL = frozenset({"PartitionedCall", "StatefulPartitionedCall"})

SWITCH = frozenset({"Switch", "RefSwitch", "_SwitchN"})
MERGE = frozenset({"Merge", "RefMerge"})
ENTER = frozenset({"Enter", "RefEnter"})
EXIT = frozenset({"Exit", "RefExit"})
NEXT_ITERATION = frozenset({"NextIteration", "RefNextIteration"})
V1_CONTROL_FLOW = SWITCH | MERGE | ENTER | EXIT | NEXT_ITERATION | {"LoopCond", "ControlTrigger"}

IDENTITY = frozenset({"Identity", "RefIdentity"})
PLACEHOLDER = frozenset({"Placeholder", "PlaceholderV2"})
REF_VARIABLE = frozenset({"Variable", "VariableV2"})
VARIABLE = REF_VARIABLE | {"VarHandleOp"}

RAISED = "#raised"
"""Marks an If, Case or While that came in as v1 control flow."""
LOWERING_MARK = "_lower_using_switch_merge"
XLA_MARKS = ("_XlaMustCompile", "_xla_compile_id", "_tpu_replicate")
