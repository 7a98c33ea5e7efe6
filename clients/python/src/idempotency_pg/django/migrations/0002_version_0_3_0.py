from django.db import migrations

from idempotency_pg.django._setup import install_edition


class Migration(migrations.Migration):
    """Each release has a migration, so that it upgrades the portable edition."""

    dependencies = [("idempotency_pg", "0001_initial")]
    operations = [migrations.RunPython(install_edition, migrations.RunPython.noop)]
