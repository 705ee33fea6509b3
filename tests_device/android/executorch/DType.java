package org.pytorch.executorch;

public enum DType { UINT8, INT8, INT32, INT64, HALF, FLOAT, DOUBLE, BOOL }
