// The one signature that the instrumented test calls in androidx.test, for type checking only.
package androidx.test.platform.app

import android.app.Instrumentation

object InstrumentationRegistry {
    fun getInstrumentation(): Instrumentation = error("androidx.test is not on this class path.")
}
