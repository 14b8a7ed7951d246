from ops.cases import Case, floats

from graphwright.ir import ShapeAttr, dtypes

FLOAT = {"dtype": dtypes.float32}
VARIABLE = Case("VarHandleOp", shape=ShapeAttr((2, 3)), shared_name="weights", **FLOAT)
ASSIGNED = {"after": [Case("AssignVariableOp", VARIABLE, floats(2, 3))]}

CASES = [
    VARIABLE,
    Case("Identity", VARIABLE, **ASSIGNED),
    Case("ReadVariableOp", VARIABLE, **FLOAT, **ASSIGNED),
    Case("ResourceGather", VARIABLE, [[1], [0]], **FLOAT, **ASSIGNED),
    Case("ResourceGather", VARIABLE, [[1], [0]], batch_dims=1, **FLOAT, **ASSIGNED),
    Case("ResourceGatherNd", VARIABLE, [[1], [0]], **FLOAT, **ASSIGNED),
    Case("VariableShape", VARIABLE, **ASSIGNED),
    Case("VarIsInitializedOp", VARIABLE),
]
