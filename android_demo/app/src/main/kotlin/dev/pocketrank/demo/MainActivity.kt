package dev.pocketrank.demo

import android.os.Bundle
import android.view.View
import android.widget.TextView
import androidx.activity.enableEdgeToEdge
import androidx.activity.result.PickVisualMediaRequest
import androidx.activity.result.contract.ActivityResultContracts.PickVisualMedia
import androidx.activity.viewModels
import androidx.appcompat.app.AppCompatActivity
import androidx.core.view.isInvisible
import androidx.core.view.isVisible
import com.google.android.material.appbar.MaterialToolbar
import com.google.android.material.chip.Chip
import com.google.android.material.chip.ChipGroup
import com.google.android.material.progressindicator.LinearProgressIndicator
import dev.pocketrank.ModelBundle

class MainActivity : AppCompatActivity(R.layout.main) {
    private val model by viewModels<DemoModel>()
    private val picker = registerForActivityResult(PickVisualMedia()) { uri -> uri?.let(model::classify) }
    private val root: View get() = window.decorView
    private var shown: Screen? = null

    override fun onCreate(savedInstanceState: Bundle?) {
        super.onCreate(savedInstanceState)
        enableEdgeToEdge()
        onClick(R.id.pick) { picker.launch(PickVisualMediaRequest(PickVisualMedia.ImageOnly)) }
        onClick(R.id.race, model::race)
        onClick(R.id.share, ::share)
        onClick(R.id.dismiss, model::dismissProblem)
        model.screen.observe(this, ::show)
    }

    private fun onClick(id: Int, action: () -> Unit) = root.find<View>(id).setOnClickListener { action() }

    private fun share() {
        val screen = checkNotNull(shown)
        val races = sharedRaces(checkNotNull(screen.bundle), deviceState(screen.throttled), screen.races.values)
        runCatching { startActivity(shareIntent(this, races)) }.onFailure { model.report(R.string.could_not_share, it) }
    }

    private fun show(screen: Screen) {
        // A race's progress redraws nothing else, since drawing takes time from the race.
        val isOnlyProgress = screen.task != null && shown?.task != null && shown?.copy(task = screen.task) == screen
        shown = screen
        showTask(screen)
        if (isOnlyProgress) return
        root.find<View>(R.id.problem).isVisible = screen.problem != null
        root.find<TextView>(R.id.problem_title).text = screen.problem?.title
        root.find<TextView>(R.id.problem_cause).text = screen.problem?.cause
        val bundle = screen.bundle ?: return
        root.find<View>(R.id.page).isVisible = true
        showBackends(screen, bundle)
        root.showPhoto(screen, bundle)
        root.showRaces(screen, bundle)
    }

    private fun showTask(screen: Screen) {
        val task = screen.task
        root.keepScreenOn = task != null
        with(root.find<MaterialToolbar>(R.id.toolbar)) {
            screen.bundle?.let { title = it.name }
            subtitle = task?.title ?: screen.bundle?.let { getString(R.string.subtitle, it.precision) }
        }
        with(root.find<LinearProgressIndicator>(R.id.progress)) {
            isIndeterminate = task != null && task.percent == null
            task?.percent?.let { progress = it }
            isInvisible = task == null
        }
        for (id in listOf(R.id.pick, R.id.race, R.id.share)) root.find<View>(id).isEnabled = task == null
    }

    private fun showBackends(screen: Screen, bundle: ModelBundle) {
        val chips = root.find<ChipGroup>(R.id.backends)
        bundle.backends.forEachIndexed { place, backend ->
            val chip = chips.getChildAt(place) as Chip? ?: chips.append(R.layout.chip) as Chip
            chip.text = backend.title
            chip.isChecked = backend == screen.backend
            chip.isEnabled = screen.task == null && bundle.obstacle(backend) == null
            chip.setOnClickListener { if (backend != screen.backend) model.choose(backend) }
        }
        val obstacles = bundle.backends.mapNotNull { bundle.obstacle(it) }
        with(root.find<TextView>(R.id.backend_note)) {
            text = obstacles.joinToString("\n")
            isVisible = obstacles.isNotEmpty()
        }
    }
}
