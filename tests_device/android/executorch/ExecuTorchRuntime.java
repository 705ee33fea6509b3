package org.pytorch.executorch;

public class ExecuTorchRuntime {
    public static ExecuTorchRuntime getRuntime() {
        throw new UnsupportedOperationException("This test build holds only a stand-in for ExecuTorch.");
    }
}
