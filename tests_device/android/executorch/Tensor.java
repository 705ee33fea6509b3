package org.pytorch.executorch;

import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;

public class Tensor {
    public static native Tensor fromBlobUnsigned(ByteBuffer data, long[] shape);
    public static native Tensor fromBlob(ByteBuffer data, long[] shape);
    public static native Tensor fromBlob(IntBuffer data, long[] shape);
    public static native Tensor fromBlob(LongBuffer data, long[] shape);
    public static native Tensor fromBlob(FloatBuffer data, long[] shape);
    public static native Tensor fromBlob(DoubleBuffer data, long[] shape);
    public static native Tensor fromBlob(float[] data, long[] shape);
    public native float[] getDataAsFloatArray();
    public native void copyDataIntoUnsigned(ByteBuffer dst);
    public native void copyDataInto(ByteBuffer dst);
    public native void copyDataInto(IntBuffer dst);
    public native void copyDataInto(LongBuffer dst);
    public native void copyDataInto(FloatBuffer dst);
    public native void copyDataInto(DoubleBuffer dst);
    public native long[] shape();
    public native DType dtype();
}
