from django.db import migrations

# The run is started in the transaction that lowered the stock, whichever program that was.
CREATE = """
CREATE FUNCTION shop_start_restock() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' OR OLD.stock > OLD.reorder_level THEN
        PERFORM enqueue_workflow('shop.restock', jsonb_build_object('product', NEW.id));
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER start_restock
    AFTER INSERT OR UPDATE OF stock, reorder_level ON shop_product
    FOR EACH ROW WHEN (NEW.stock <= NEW.reorder_level)
    EXECUTE FUNCTION shop_start_restock();
"""


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial"), ("durableflows", "0002_functions")]

    operations = [migrations.RunSQL([CREATE], "DROP FUNCTION shop_start_restock CASCADE")]
