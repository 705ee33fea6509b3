package dev.pocketrank.demo

import android.app.Application
import android.content.Context
import android.graphics.Bitmap
import android.net.Uri
import android.os.Handler
import android.os.Looper
import androidx.lifecycle.AndroidViewModel
import androidx.lifecycle.MutableLiveData
import dev.pocketrank.Backend
import dev.pocketrank.Classifier
import dev.pocketrank.Guess
import dev.pocketrank.ModelBundle
import dev.pocketrank.engine.explain
import java.util.concurrent.Executors

// One thread for the whole process: two races must not overlap, and GPU state belongs to a thread.
private val worker = Executors.newSingleThreadExecutor()

class Answer(val backend: Backend, val guesses: List<Guess>, val micros: Double)

class Task(val title: String, val percent: Int? = null)

class Problem(val title: String, val cause: String)

/** Everything that the screen shows. */
data class Screen(
    val bundle: ModelBundle? = null,
    val backend: Backend? = null,
    val photo: Bitmap? = null,
    val answer: Answer? = null,
    val races: Map<Backend, Race> = emptyMap(),
    val throttled: Boolean = false,
    val task: Task? = null,
    val problem: Problem? = null,
)

/** Does the work, and outlives the activity when the phone turns or goes dark. */
class DemoModel(application: Application) : AndroidViewModel(application) {
    private val context: Context get() = getApplication<Application>()
    private val main = Handler(Looper.getMainLooper())

    val screen = MutableLiveData(Screen())

    // Only the worker touches these.
    private var state = Screen()
    private var classifier: Classifier? = null
    private val bundle get() = checkNotNull(state.bundle)
    private val backend get() = checkNotNull(state.backend)

    init {
        work(R.string.opening, R.string.could_not_open) {
            val bundle = ModelBundle.fromAssets(context)
            show(state.copy(bundle = bundle, backend = bundle.defaultBackend))
        }
    }

    fun choose(chosen: Backend) = work(R.string.opening, R.string.could_not_classify) {
        closeClassifier()
        show(state.copy(backend = chosen, answer = null))
        state.photo?.let(::answer)
    }

    fun classify(uri: Uri) = work(R.string.classifying, R.string.could_not_classify) {
        val photo = decodePhoto(context, uri, checkNotNull(bundle.image))
        show(state.copy(photo = photo, answer = null))
        answer(photo)
    }

    fun race() = work(R.string.racing, R.string.could_not_race, percent = 0) {
        closeClassifier()
        val race = race(bundle, backend) { percent -> show(state.copy(task = state.task?.let { Task(it.title, percent) })) }
        show(state.copy(races = state.races + (backend to race), throttled = state.throttled || isThrottled(context)))
    }

    fun report(title: Int, error: Throwable) = worker.execute { showProblem(title, error) }

    fun dismissProblem() = worker.execute { show(state.copy(problem = null)) }

    override fun onCleared() = worker.execute(::closeClassifier)

    private fun answer(photo: Bitmap) {
        // The first run is not like the later ones, so it is not the one that is timed.
        val loaded = classifier ?: bundle.loadClassifier(backend, THREADS).also { classifier = it }.apply { classify(photo) }
        val started = System.nanoTime()
        val guesses = loaded.classify(photo)
        show(state.copy(answer = Answer(backend, guesses, (System.nanoTime() - started) / 1e3)))
    }

    private fun closeClassifier() {
        classifier?.close()
        classifier = null
    }

    private fun show(next: Screen) {
        state = next
        main.post { screen.value = next }
    }

    private fun showProblem(title: Int, error: Throwable) =
        show(state.copy(problem = Problem(context.getString(title), error.explain())))

    private fun work(title: Int, failureTitle: Int, percent: Int? = null, steps: () -> Unit) = worker.execute {
        show(state.copy(task = Task(context.getString(title, state.backend?.title), percent), problem = null))
        runCatching(steps).onFailure { showProblem(failureTitle, it) }
        show(state.copy(task = null))
    }
}
